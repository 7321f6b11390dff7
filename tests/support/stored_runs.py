"""Runs with given scores, written straight to the base directory."""

from rbi.envs.suites.names import RANDOM_AND_HUMAN
from rbi.runs.catalogue import Catalogue
from rbi.runs.record import Identity, Launch, Record
from rbi.runs.tables import COLUMNS, Table
from rbi.runs.user_code.record import UserCode


def user_code(digest, from_step=0):
    return UserCode(digest=digest, files=[], packages={}, imported={}, from_step=from_step)


def add_run(
    game,
    algorithm,
    seed,
    scores,
    identifier="demo",
    state="finished",
    gains=(),
    codes=(),
    every=100,
    started="",
    **settings,
):
    identity = Identity(game=game, algorithm=algorithm, identifier=identifier)
    config = {"preset": "quick", "seed": seed, "steps": 300, "lr": 0.1, "hidden": [8]} | settings
    texts = {"started": started} | dict.fromkeys(
        ["store", "hardware", "user", "host", "git_commit"], ""
    )
    launch = Launch(config=config, changes={}, serial=False, versions={}, **texts)
    launches = [launch.model_copy(update={"code": user_code(*code)}) for code in codes] or [launch]
    with Catalogue(None).next_experiment(identity) as (number, run):
        run.path.mkdir()
        fields = {
            "experiment": number,
            "game_id": game,
            "frames_per_step": 4 if game in RANDOM_AND_HUMAN else 1,
            "state": state,
        }
        run.create(Record(identity=identity, launches=launches, **fields), "", {})
    table = Table(run, "evaluations", COLUMNS["evaluations"])
    for step, score in enumerate(scores, start=1):
        for mode, shift in (("first", -1), ("first", 1), ("second", 100)):
            table.add((every * step, step, 60.0 * step, mode, 0, score + shift, 10, False, 0, 0))
    for step, gain in enumerate(gains, start=1):
        before = scores[step - 1] - gain
        table.add((100 * step, step, 60.0 * step, "behavioural", 0, before, 10, False, 0, 0))
    table.flush()
    return run

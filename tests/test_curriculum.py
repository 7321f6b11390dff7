import pytest

import rbi
from rbi.experience.chunk import Chunk
from rbi.remote.ray_actor import RayActor
from rbi.runs.packing import unpack
from rbi.runtime.common.curriculum import Curriculum
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.launch.setup import set_up
from rbi.runtime.learner.learner import Learner
from tests.support import commands
from tests.support.building import config_of
from tests.support.commands import ENVS, SMALL, metric, runs

LEVELS = f"{ENVS}:Levels"
TINY = {"actors.num_envs": 2, "batch": 32, "epochs": 1, "network.hidden": [8], "log.every": 64}
TINY |= {"actors.chunk_steps": 16, "eval.episodes": 1, "eval.every": 128}


def train(config, game=LEVELS, **options):
    options = {"steps": 256, "serial": True, "quiet": True, "seed": 0} | options
    return rbi.train("ppo", game, TINY | config, preset="quick", **options)


class Promote(rbi.Callback):
    def on_evaluation(self, training, evaluation):
        training.set_curriculum("level", training.curriculum["level"] + 2)


@pytest.mark.parametrize(
    "start, points, expected",
    [
        (2, [[0.5, 5]], [2, 3, 5, 5]),
        (2.0, [[0.5, 5]], [2, 3.2, 5, 5]),
        (0, [[1, 0.5]], [0, 0.1, 0.25, 0.5]),
    ],
)
def test_a_schedule_of_whole_numbers_gives_integers(start, points, expected):
    config = config_of("ppo", {"curriculum.x": start, "schedule.curriculum.x": points})
    values = [Curriculum(config).values(fraction)["x"] for fraction in (0, 0.2, 0.5, 1)]
    assert values == pytest.approx(expected)
    assert {type(value) for value in values} == {type(expected[1])}


@pytest.mark.parametrize("game", [LEVELS, f"{ENVS}:batched_levels"])
def test_training_follows_the_schedule_from_its_first_episode_and_evaluation_does_not(game):
    run = train({"curriculum.level": 2, "schedule.curriculum.level": [[0.5, 10]]}, game)
    lengths = run.episodes()["length"].tolist()
    assert (lengths[:2], lengths[-2:]) == ([2, 2], [10, 10])
    assert metric(runs()[0], "curriculum/level").tolist() == [6, 10, 10, 10]
    assert set(run.evaluations()["length"]) == {5}


def test_a_callbacks_value_survives_a_resume_unless_the_config_changes():
    run = train({"curriculum.level": 2}, callbacks=[Promote()])
    assert set(run.episodes()["length"]) == {2, 4}
    for steps, change, level in (384, "", 6), (512, "--set curriculum.level=3", 3):
        assert commands.rbi(f"resume {run.path} --serial --steps {steps} {change}") == 0
        assert set(run.episodes().query(f"step > {steps - 128}")["length"]) == {level}


def test_a_callbacks_value_does_not_wait_for_the_next_weights():
    config = {"curriculum.level": 2, "learner.publish_every": 10**6, "replay.warmup": 32}
    config |= {key: value for key, value in TINY.items() if key != "epochs"} | {"replay_ratio": 1}
    run = rbi.train("dqn", LEVELS, config, steps=256, serial=True, callbacks=[Promote()])
    assert run.episodes()["length"].iloc[-1] == 4


def test_an_actor_on_ray_gets_it_with_the_weights():
    setup = set_up(config := config_of("ppo", TINY | {"curriculum.level": 2}, LEVELS))
    learner, actor = Learner(config, setup.algorithm, setup.hardware), RayActor()
    session = Session(algorithm="ppo", game_id=LEVELS, config=config.values(), actors=1, launch=0)
    actor.attach(session, Role(name=ACTOR), slot=0, restarts=0)
    learner.curriculum.set("level", 4)
    chunk = Chunk(actor.collect_chunk(learner.weights()))
    assert [episode.length for episode in chunk.episodes] == [4] * 8
    assert unpack(learner.weights()).values["curriculum"] == {"level": 4}


def test_actors_from_another_shell_get_it(shell):
    options = f"{SMALL} --steps 512 --set eval.workers=0 --set curriculum.level=3"
    learner = shell.rbi(f"learner dqn demo {LEVELS} {options}")
    shell.rbi(f"actors dqn demo {LEVELS} --n-actors 1")
    assert learner.finish() == 0
    assert set(rbi.Run("demo").episodes()["length"]) == {3}


@pytest.mark.parametrize(
    "game, config, message",
    [
        (LEVELS, {"curriculum.levle": 1}, "no attribute 'levle'. Did you mean level"),
        (LEVELS, {"curriculum.step": 1}, "is a method"),
        (LEVELS, {"curriculum.read_only": 1}, "Give it a setter"),
        (LEVELS, {"schedule.curriculum.level": [[1, 2]]}, "a number to start from"),
        (LEVELS, {"curriculum.level": "a", "schedule.curriculum.level": [[1, 2]]}, "a number to"),
        ("pong", {"curriculum.level": 1}, "Atari"),
    ],
)
def test_a_curriculum_that_can_not_work_is_refused_before_there_is_a_run(game, config, message):
    with pytest.raises(rbi.RbiError, match=message):
        train(config, game)
    assert not runs()


def test_a_run_of_thin_clients_refuses_one():
    spaces = {"observation": {"choices": 2}, "action": {"choices": 2}}
    with pytest.raises(rbi.RbiError, match="thin clients"):
        train({"curriculum.level": 1, "env.kwargs": spaces}, "outside/robot", serial=False)


@pytest.mark.parametrize(
    "name, value, message",
    [("z", 1, "curriculum.z"), ("y", 1, "follows a schedule"), ("x", None, "can't be None")],
)
def test_a_callback_can_set_only_what_the_config_leaves_to_it(name, value, message):
    values = {"curriculum.x": 0, "curriculum.y": 0, "schedule.curriculum.y": [[1, 1]]}
    with pytest.raises(rbi.RbiError, match=message):
        Curriculum(config_of("ppo", values)).set(name, value)

import json
import tomllib

import pandas as pd
import pytest

from rbi.runs.checkpoints import Checkpoints
from rbi.settings import flatten
from tests.support.commands import SMALL, rbi, runs

NAMES = "--algorithm=rbi --identifier x --game=CartPole-v1"


@pytest.mark.parametrize(
    "flags, key, value",
    [
        ("--n-steps=5", "n_step", 5),
        ("--cmax 1.5", "rbi.c_max", 1.5),
        ("--clip 0", "reward.clip", 0),
        ("--friction-reward -0.5", "reward.per_step", -0.5),
        ("--infinite-horizon", "reward.life_ends_return", False),
        ("--no-infinite-horizon", "reward.life_ends_return", True),
        ("--no-tensorboard", "log.tensorboard", False),
        ("--cuda-default=1", "learner.device", "cuda:1"),
        ("--hidden-features=64 --preset paper", "network.head_hidden", [64]),
        ("--hidden-features=64 --preset quick", "network.hidden", [64]),
    ],
)
def test_an_old_flag_sets_its_key(flags, key, value, capsys):
    assert rbi(f"config rbi pong {flags}") == 0
    assert dict(flatten(tomllib.loads(capsys.readouterr().out)))[key] == value


def test_a_flag_without_effect_is_accepted_with_a_word(capsys):
    assert rbi("config ape pong --cpu-workers 4 --no-dropout --cmin 0.5") == 0
    warnings = capsys.readouterr().err
    assert "no effect here: --cpu-workers, --no-dropout" in warnings
    assert "--cmin 0.5 has no effect on ape" in warnings


def test_the_old_roles_learn_resume_play_and_postprocess():
    assert rbi(f"--learn {NAMES} --n-tot=20 --serial {SMALL}") == 0
    assert rbi(f"--learn {NAMES} --resume=0 --load-last-model --n-tot=30 --serial") == 0
    assert rbi(f"--learn {NAMES} --resume -1 --load-best-model --n-tot=40 --serial") == 0
    (run,) = runs()
    assert Checkpoints(run).newest_manifest().moment.updates == 40
    assert rbi(f"--play {NAMES} --resume=0 --load-best-model --play-episodes-interval=3") == 0
    report = json.loads((run.path / "eval.json").read_text())
    assert (report["checkpoint"], len(report["scores"])) == ("best", 3)
    assert rbi(f"--postprocess {NAMES}") == 0
    scores = pd.read_parquet(run.dataframes / "scores_behavioural.parquet")
    assert (list(scores), set(scores["n"])) == (["score", "frame", "n", "time"], {20, 30, 40})
    assert rbi(f"--clean {NAMES}") == 0


@pytest.mark.parametrize(
    "command, message",
    [
        (f"--learn {NAMES} --made-up=1", "--made-up"),
        (f"--learn --play {NAMES}", "two roles"),
        ("--learn --game=pong", "--algorithm and --identifier"),
        (f"--learn {NAMES} --batch", "needs a value"),
    ],
)
def test_wrong_old_flags_are_refused_by_name(command, message, capsys):
    assert rbi(command) == 2
    assert message in capsys.readouterr().err

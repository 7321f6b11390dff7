"""NaN and infinity are named where they arise, and get no further."""

import numpy as np
import pytest

from rbi.errors import RbiError
from rbi.interfaces import ActionSpec, Progress
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.packing import read_packed
from rbi.runs.replay_files import ReplayFiles
from tests.support.building import Bench
from tests.support.commands import ENVS, FAULTY, ONE_WORKER, SMALL, runs, train


def assert_all_that_is_stored_is_finite(run):
    stored = [read_packed(path).arrays for path in run.path.glob("*/*.safetensors")]
    packs = Checkpoints(run).newest_manifest().replay
    stored += [chunk for _, chunk in ReplayFiles(run, 0).load(packs, range(1000))]
    assert len(stored) >= 2
    assert all(np.isfinite(values).all() for arrays in stored for values in arrays.values())


def test_a_reward_that_is_always_nan_ends_the_run_and_names_the_actor(shell):
    run = shell.rbi(f"train ape demo {ENVS}:NotANumber {SMALL} {ONE_WORKER}")
    assert run.finish() == 1
    assert "Actor 0 failed 4 times in a row. The last time, it failed:" in run.output
    assert "it failed:\nThe environment's reward" in run.output
    assert_all_that_is_stored_is_finite(runs()[0])


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, game, options",
    [
        ("ape", f"{ENVS}:Countdown", "--set reward.per_step=3e38"),
        ("ape", f"{ENVS}:Countdown", "--set optimiser.lr=1e39"),
        ("ape", f"{ENVS}:Countdown", "--set optimiser.lr=1e37 --set optimiser.kind=rmsprop"),
        ("rbi", f"{ENVS}:Countdown", "--set optimiser.lr=1e30"),
        ("ppo", f"{ENVS}:Continuous", "--set optimiser.lr=1e30"),
        ("r2d2", f"{FAULTY}:Huge", "--set network.normalise=running"),
        ("ppo", f"{FAULTY}:Huge", ""),
    ],
)
def test_no_overflow_reaches_weights_priorities_or_replay(algorithm, game, options, capsys):
    code = train(options, algorithm, game, steps=2000)
    if "Huge" not in game:
        assert code == 1
        assert "Lower optimiser.lr" in capsys.readouterr().err
    assert_all_that_is_stored_is_finite(runs()[0])


def test_an_action_that_is_not_a_number_never_reaches_the_environment():
    bench = Bench("ppo", actions=ActionSpec(2, "Box"))
    weights = {name: value * np.nan for name, value in bench.learner.trainer.weights().items()}
    bench.policy.load(weights, Progress())
    with pytest.raises(RbiError, match="The policy's action holds NaN"):
        next(bench.chunks(1))

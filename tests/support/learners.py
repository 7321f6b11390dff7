"""A small learner of any algorithm, on any device, with scripted experience."""

import time

from rbi.algorithms.registry import CONTINUOUS, ON_POLICY
from rbi.interfaces import ActionSpec
from tests.support.building import SHORT_SEQUENCES, Bench

_REPLAY = {"batch": 8, "replay_ratio": 8.0, "replay.warmup": 0, "learner.prefetch": False}
_FRESH = {"batch": 30, "epochs": 2, "minibatches": 2}
_SEQUENCES = SHORT_SEQUENCES | {"n_step": 2}


def small_bench(algorithm, values=(), images=False, base=None, **more):
    """A bench that can make an update after each chunk. `base` is that of a user's class."""
    base = base or algorithm
    small = dict(_FRESH if base in (*ON_POLICY, "pqn") else _REPLAY)
    small |= _SEQUENCES if base in ("r2d2", "rbi_rnn", "iqn_lstm") else {}
    small |= {"env.stack": 2} if images else {}
    actions = {"actions": ActionSpec(1, "Box")} if base in CONTINUOUS else {}
    bench = Bench(algorithm, small | dict(values), images, **actions | more)
    bench.played = bench.chunks(10**4)
    return bench


def update(bench):
    """Make one update as the learner's loop would, and return its metrics."""
    learner = bench.learner
    while not learner.source.can_train:
        chunk = next(bench.played)
        learner.source.add(chunk, lag=0)
        learner.trainer.observe(chunk, learner.progress)
    while learner.is_compiling:
        time.sleep(0.05)
    learner.steps += bench.config.run.steps // 50  # So that schedules move.
    return learner.step()

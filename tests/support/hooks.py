"""Subclasses of `rbi.Algorithm` that are made within a test, and updates that show their hooks."""

import itertools
from types import SimpleNamespace

import rbi
from rbi.interfaces import ActionSpec, Progress
from rbi.runtime.launch.objects import reference_to
from tests.support.building import SHORT_SEQUENCES, Bench
from tests.support.oracle import SGD, randomised

FAMILIES = ("ape", "r2d2", "ppo", "sac")
_NUMBERS = itertools.count()


def subclass(base, **members):
    """A class of this module with these members, such as hooks."""
    name = f"Own{next(_NUMBERS)}"
    globals()[name] = type(name, (rbi.Algorithm,), {"base": base, "__module__": __name__} | members)
    return globals()[name]


def bench_of(algorithm, values=()):
    """A learner with random weights and enough steps for an update of plain gradient descent."""
    family = algorithm
    while not isinstance(family, str):
        family = family.base
    own = {"epochs": 1, "minibatches": 1} if family == "ppo" else {"replay.warmup": 0}
    own |= {"normalise_rewards": False} if family == "ppo" else {"replay.lookahead": 0}
    own |= SHORT_SEQUENCES if family == "r2d2" else {}
    values = SGD | own | {"batch": 24, "network.normalise": "never"} | dict(values)
    actions = ActionSpec(1, "Box") if family in ("sac", "ddpg") else ActionSpec(4)
    bench = Bench(reference_to(algorithm), values, actions=actions)
    bench.before = randomised(bench.learner.trainer, scale=0.3)
    bench.policy.load(bench.learner.trainer.weights(), Progress())
    bench.learner.add_chunk(next(bench.chunks(1, steps=20)))
    return bench


def spied(base, values=(), **members):
    """Make one update, and return the bench, the metrics and what the loss was given."""
    seen = []

    def loss(self, steps):
        seen.append(steps)
        return steps.loss

    bench = bench_of(subclass(base, loss=loss, **members), values)
    bench.learner.updates = 1  # The first update copies the online network to the target.
    metrics = bench.learner.step()
    return SimpleNamespace(bench=bench, metrics=metrics, steps=seen[0])

"""Any two switches work together."""

import itertools
import math
import random

import pytest
import torch

from rbi.interfaces import ActionSpec
from tests.support.building import Bench
from tests.support.commands import OWN

ANY = {
    "random_shift": [0, 2],
    "network.lstm": [0, 8],
    "network.layer_norm": [False, True],
    "network.encoder": ["convolutions", "impala", f"{OWN}:tower"],
    "network.shared_torso": [False, True],
    "bfloat16": [False, True],
}
Q_LEARNING = ANY | {
    "algorithm": ["ape", "rbi"],
    "value.kind": ["scalar", "categorical", "quantile", "implicit"],
    "value.scale": ["none", "auto"],
    "replay.draw": ["prioritised", "uniform", "fresh"],
    "replay.priority_from": ["td_error", "loss"],
    "sequence.length": [1, 4],
    "sequence.burn_in": [0, 2],
    "n_step": [1, 3],
    **{key: [False, True] for key in ("double", "dueling", "noisy", "rescale_values")},
}
ON_POLICY = ANY | {
    "algorithm": ["ppo"],
    "objective": ["clipped", "plain"],
    **{key: [False, True] for key in ("baseline", "whole_episodes", "v_trace")},
}
ACTOR_CRITIC = {key: ANY[key] for key in ANY.keys() - {"network.lstm", "network.shared_torso"}}
ACTOR_CRITIC = dict(sorted(ACTOR_CRITIC.items())) | {
    "algorithm": ["ddpg"],
    **{key: Q_LEARNING[key] for key in ("value.kind", "value.scale", "n_step")},
    "replay.draw": ["prioritised", "uniform"],
    "loss": ["huber", "squared"],
    "policy.kind": ["deterministic", "gaussian", "sde"],
    "critics.count": [1, 3],
    "critics.target": ["lowest", "mean"],
    "critics.guide": ["first", "lowest", "mean"],
    "exploration.kinds": [(), ("ou", "parameter")],
    "network.normalise": ["never", "running", "min_max"],
}
_REFUSED = frozenset({("algorithm", "rbi"), ("double", False)})


def pairs_in(case):
    return set(map(frozenset, itertools.combinations(case, 2)))


def pairwise(switches):
    """A few cases among which each value of each switch meets each value of every other."""
    choices = [[(key, value) for value in values] for key, values in switches.items()]
    rng, both = random.Random(0), itertools.combinations(choices, 2)
    missing = {frozenset(pair) for two in both for pair in itertools.product(*two)} - {_REFUSED}
    while missing:
        drawn = ([rng.choice(one) for one in choices] for _ in range(100))
        allowed = (case for case in drawn if not _REFUSED.issubset(case))
        best = max(allowed, key=lambda case: len(pairs_in(case) & missing))
        missing -= pairs_in(best)
        yield dict(best)


@pytest.mark.parametrize(
    "case", [*pairwise(Q_LEARNING), *pairwise(ON_POLICY), *pairwise(ACTOR_CRITIC)]
)
def test_every_weight_is_trained_and_saved(case):
    values = case | {"batch": 24, "env.stack": 2, "network.impala_channels": [4]}
    # Only two pixels are ever lit, so a few ReLU filters could all be dead from the start.
    values["network.convolutions"] = [[16, 4, 4]]
    algorithm, dtype = values.pop("algorithm"), torch.bfloat16 if values.pop("bfloat16") else None
    if algorithm == "ppo":
        values |= {"max_policy_lag": 99, "epochs": 1}
    else:
        values |= {"replay.warmup": 0, "replay_ratio": 2, "value.atoms": 5}
        values["network.output_gain"] = 1
    values |= {"replay.max_lag": 99} if values.get("replay.draw") == "fresh" else {}
    actions = ActionSpec(2, "Box") if algorithm == "ddpg" else ActionSpec(4)
    bench = Bench(algorithm, values, images=True, actions=actions, dtype=dtype)
    learner = bench.learner
    before = {name: value.clone() for name, value in learner.trainer.weights().items()}
    for chunk in bench.chunks(4):
        learner.add_chunk(chunk)
        if learner.source.can_train:
            assert all(map(math.isfinite, learner.step().values()))

    after = learner.trainer.weights()
    assert learner.updates >= 2
    assert [n for n in before if "weight" in n and torch.equal(before[n], after[n])] == []
    twin = bench.new_learner()
    twin.trainer.load_state_dict(learner.trainer.state_dict())
    torch.testing.assert_close(dict(twin.trainer.weights()), dict(after), rtol=0, atol=0)

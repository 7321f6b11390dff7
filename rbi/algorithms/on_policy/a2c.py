"""A2C (after Mnih et al. 2016): one policy-gradient step on each short, synchronous rollout."""

from dataclasses import replace

from rbi.algorithms.on_policy import ppo

_RULE = {
    "objective": "plain",
    "epochs": 1,
    "minibatches": 1,
    "gae_lambda": 1.0,
    "value_clip": 0.0,
    "normalise_advantages": False,
    "max_policy_lag": 0,
}
_PAPER = {
    "batch": 80,
    "entropy_weight": 0.01,
    "optimiser.kind": "rmsprop",
    "optimiser.rmsprop_decay": 0.99,
    "optimiser.rmsprop_centred": False,
    "optimiser.lr": 7e-4,
    "optimiser.eps": 3.2e-3,  # The published 1e-5 lies under the square root; this is outside.
    "actors.count": 2,
    "actors.players": 8,
    "actors.chunk_steps": 5,
}
_QUICK = {"batch": 128, "actors.players": 16, "actors.chunk_steps": 8}
_QUICK_VECTORS = {"steps": 300_000, "optimiser.lr": 2e-3, "eval.every": 30_000}

PAPER = ppo.RECIPE.presets["paper"].but(_RULE | _PAPER)
QUICK = ppo.RECIPE.presets["quick"].but(_RULE | _QUICK, vectors=_QUICK_VECTORS)

RECIPE = replace(ppo.RECIPE, presets={"paper": PAPER, "quick": QUICK})

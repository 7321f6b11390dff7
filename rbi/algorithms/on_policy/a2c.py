"""Presets of A2C, A3C and REINFORCE: the update of ppo.py as one plain policy-gradient step."""

from rbi.algorithms.on_policy import ppo

_A2C = {
    "objective": "plain",
    "epochs": 1,
    "minibatches": 1,
    "gae_lambda": 1.0,
    "value_clip": 0.0,
    "normalise_advantages": False,
    "max_policy_lag": 0,
}
_A2C_PAPER = {
    "batch": 80,
    "entropy_weight": 0.01,
    "optimiser.kind": "rmsprop",
    "optimiser.rmsprop_decay": 0.99,
    "optimiser.rmsprop_centred": False,
    "optimiser.lr": 7e-4,
    "optimiser.eps": 3.2e-3,  # The published 1e-5 lies under the square root; this is outside.
    "actors.count": 2,
    "actors.num_envs": 8,
    "actors.chunk_steps": 5,
}
_A2C_QUICK = {"batch": 128, "actors.num_envs": 16, "actors.chunk_steps": 8}
_A2C_QUICK_VECTORS = {"steps": 300_000, "optimiser.lr": 2e-3, "eval.every": 30_000}
A2C = {
    "paper": ppo.PRESETS["paper"].override(_A2C | _A2C_PAPER),
    "quick": ppo.QUICK.override(_A2C | _A2C_QUICK, vectors=_A2C_QUICK_VECTORS),
}

_A3C = {"v_trace": True, "max_policy_lag": 8, "actors.count": "auto"}
_A3C_PAPER = {
    "batch": 160,
    "optimiser.kind": "adam",
    "optimiser.lr": 1e-4,
    "optimiser.eps": 1e-8,
    "optimiser.final_lr_share": 1.0,
    "optimiser.max_grad_norm": 2.5,  # The published 50 is of a sum over 20 steps.
    "actors.chunk_steps": 20,
}
A3C = {
    "paper": A2C["paper"].override(_A3C | _A3C_PAPER),
    "quick": A2C["quick"].override(_A3C | {"max_policy_lag": 2}),
}

_REINFORCE = {"whole_episodes": True, "batch": 1000, "actors.num_envs": 8, "actors.chunk_steps": 32}
# Nothing is published: this is the same rule with a plain Adam.
_REINFORCE_PAPER = {"optimiser.kind": "adam", "optimiser.lr": 1e-3, "optimiser.eps": 1e-5}
REINFORCE = {
    "paper": A2C["paper"].override(_REINFORCE | _REINFORCE_PAPER),
    "quick": A2C["quick"].override(_REINFORCE, vectors={"optimiser.lr": 5e-3}),
}

"""A3C (Mnih et al. 2016), as asynchronous actors whose lag V-trace corrects."""

from dataclasses import replace

from rbi.algorithms.on_policy import a2c

_RULE = {"v_trace": True, "max_policy_lag": 8, "actors.count": "auto"}
_PAPER = {
    "batch": 160,
    "optimiser.kind": "adam",
    "optimiser.lr": 1e-4,
    "optimiser.eps": 1e-8,
    "optimiser.final_lr_share": 1.0,
    "optimiser.max_grad_norm": 2.5,  # The published 50 is of a sum over 20 steps.
    "actors.chunk_steps": 20,
}

RECIPE = replace(
    a2c.RECIPE,
    presets={
        "paper": a2c.PAPER.but(_RULE | _PAPER),
        "quick": a2c.QUICK.but(_RULE | {"max_policy_lag": 2}),
    },
)

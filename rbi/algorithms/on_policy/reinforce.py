"""REINFORCE (Williams 1992): the policy gradient of whole episodes' returns, less a baseline."""

from dataclasses import replace

from rbi.algorithms.on_policy import a2c

_RULE = {"whole_episodes": True, "batch": 1000, "actors.players": 8, "actors.chunk_steps": 32}
# Nothing is published: this is the same rule with a plain Adam.
_PAPER = {"optimiser.kind": "adam", "optimiser.lr": 1e-3, "optimiser.eps": 1e-5}
_QUICK_VECTORS = {"optimiser.lr": 5e-3}

RECIPE = replace(
    a2c.RECIPE,
    presets={
        "paper": a2c.PAPER.but(_RULE | _PAPER),
        "quick": a2c.QUICK.but(_RULE, vectors=_QUICK_VECTORS),
    },
)

"""Recurrent IQN (Lieber's rltime): double, dueling IQN after an LSTM, from uniform replay."""

from rbi.algorithms.q_learning import r2d2
from rbi.algorithms.q_learning.algorithm import recipe

_RULE = {
    "value.kind": "implicit",
    "rescale_values": False,
    "replay.draw": "uniform",
    "sequence.burn_in": 0,
}
_CLIPPED = {"reward.clip": 1.0}
_PAPER = {
    "batch": 32,
    "discount": 0.99,
    "n_step": 2,
    "value.atoms": 32,
    "sequence.length": 20,
    "sequence.overlap": 19,
    "optimiser.lr": 3e-4,
    "optimiser.final_lr_share": 0.0,
    "optimiser.eps": 1e-5,
    "exploration.lowest": 0.01,
    "schedule": {"exploration.base": [[0.5, 0.01]]},
}
_PAPER_IMAGES = _CLIPPED | {
    "steps": 50_000_000,
    "replay_ratio": 4.0,
    "target_every": 125,  # 20,000 steps.
    "env.stack": 1,
    "network.hidden": [],
    "replay.capacity": 1_000_000,
    "actors.count": 2,
    "eval.every": 250_000,
}

RECIPE = recipe(
    {
        "paper": r2d2.RECIPE.presets["paper"].but(_RULE | _PAPER, _PAPER_IMAGES),
        "quick": r2d2.RECIPE.presets["quick"].but(
            _RULE | {"value.atoms": 8}, _CLIPPED, {"average_over": 50}
        ),
    }
)

"""Recurrent RBI: the rule of RBI on the sequences of R2D2."""

from rbi.algorithms.q_learning import r2d2
from rbi.algorithms.q_learning.rbi import QUICK_RULE, Rbi, RbiSettings
from rbi.algorithms.registry import AlgorithmSpec

_PAPER, _QUICK = r2d2.RECIPE.presets["paper"], r2d2.RECIPE.presets["quick"]
_PAPER_IMAGES = {
    "batch": 32,
    "n_step": 6,
    "network.lstm": 256,
    "sequence.length": 30,
    "sequence.overlap": 10,
    "sequence.burn_in": 10,
    "exploration.random_updates": 2500,
}

RECIPE = AlgorithmSpec(
    settings=RbiSettings,
    build=Rbi,
    presets={
        "paper": _PAPER.but(images=_PAPER_IMAGES),
        "quick": _QUICK.but(QUICK_RULE),
    },
)

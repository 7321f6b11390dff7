"""Ape-X (Horgan et al. 2018): double, dueling, n-step Q-learning from prioritised replay."""

from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.algorithm import recipe
from rbi.algorithms.registry import Preset

_PAPER = {
    "optimiser.kind": "rmsprop",
    "optimiser.eps": 1.5e-7,
    "optimiser.max_grad_norm": 40.0,
    "loss": "squared",
}
_PAPER_ACTORS = {"actors.chunk_steps": 50, "actors.reload_every": 400}

RECIPE = recipe(
    {
        "paper": Preset(
            _PAPER | shared.PAPER_IMAGES | _PAPER_ACTORS, _PAPER | shared.PAPER_VECTORS
        ),
        "quick": Preset(shared.QUICK_FEED_FORWARD, shared.QUICK_VECTORS),
    }
)

"""DQN (Mnih et al. 2015): one-step Q-learning from uniform replay, with a target network."""

from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.algorithm import recipe
from rbi.algorithms.registry import Preset

_RULE = {
    "double": False,
    "dueling": False,
    "n_step": 1,
    "replay.draw": "uniform",
    "exploration.spread": 0.0,
}
_PAPER_IMAGES = {
    "steps": 50_000_000,
    "batch": 32,
    "replay_ratio": 8.0,
    "env.max_frames": 108_000,
    "optimiser.kind": "rmsprop",
    "optimiser.lr": 2.5e-4,
    "optimiser.eps": 3.1e-3,  # The published 9.8e-6 lies under the square root; this is outside.
    "replay.capacity": 1_000_000,
    "exploration.base": 0.1,
    "exploration.floor_steps": 1_111_111,  # It reaches 0.1 at a million.
    "exploration.eval_epsilon": 0.05,
    "eval.every": 250_000,
}
_PAPER_VECTORS = {"exploration.base": 0.05, "exploration.floor_steps": 50_000}
_QUICK = {"exploration.base": 0.03, "target_every": 20}

PAPER = Preset(shared.PAPER_IMAGES, shared.PAPER_VECTORS).but(_RULE, _PAPER_IMAGES, _PAPER_VECTORS)
QUICK = Preset(shared.QUICK_FEED_FORWARD, shared.QUICK_VECTORS).but(_RULE | _QUICK)

LATER_PAPERS = PAPER.but(
    images={
        "optimiser.kind": "adam",
        "optimiser.eps": 3.1e-4,
        "exploration.base": 0.01,
        "exploration.floor_steps": 1_010_101,
        "exploration.eval_epsilon": 0.001,
    }
)
"""What the papers on distributions changed of DQN's settings."""

# Huber's loss all but ignores the rare, large error at a failure.
_QUICK_VECTORS = {"loss": "squared", "average_over": 100}

RECIPE = recipe({"paper": PAPER, "quick": QUICK.but(vectors=_QUICK_VECTORS)})

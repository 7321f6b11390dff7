"""DQN (Mnih et al. 2015): one-step Q-learning from uniform replay, with a target network.

It is the rule of ape.py without `double` and `dueling`, so y = r + gamma·max Q⁻(s').
"""

from rbi.algorithms.common.spec import Preset
from rbi.algorithms.q_learning import presets as shared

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
    "exploration.epsilon": 0.1,
    "exploration.decay_steps": 1_111_111,  # It reaches 0.1 at a million.
    "exploration.eval_epsilon": 0.05,
    "eval.every": 250_000,
}
_PAPER_VECTORS = {"exploration.epsilon": 0.05, "exploration.decay_steps": 50_000}
_QUICK = {"exploration.epsilon": 0.03, "target_every": 20}

PAPER = Preset(shared.PAPER_IMAGES, shared.PAPER_VECTORS).override(
    _RULE, _PAPER_IMAGES, _PAPER_VECTORS
)
QUICK = Preset(shared.QUICK_FEED_FORWARD, shared.QUICK_VECTORS).override(_RULE | _QUICK)

LATER_PAPERS = PAPER.override(
    images={
        "optimiser.kind": "adam",
        "optimiser.eps": 3.1e-4,
        "exploration.epsilon": 0.01,
        "exploration.decay_steps": 1_010_101,
        "exploration.eval_epsilon": 0.001,
    }
)
"""DQN's settings as the papers on distributional RL changed them."""

# Huber's loss all but ignores the rare, large error at a failure.
_QUICK_VECTORS = {"loss": "squared", "average_over": 100}

PRESETS = {"paper": PAPER, "quick": QUICK.override(vectors=_QUICK_VECTORS)}

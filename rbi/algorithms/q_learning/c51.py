"""C51 (Bellemare et al. 2017): DQN that learns the chances of 51 fixed returns."""

from rbi.algorithms.q_learning import dqn
from rbi.algorithms.q_learning.algorithm import recipe

_RULE = {"value.kind": "categorical", "optimiser.max_grad_norm": 10.0}
# Outside Atari the rewards are not clipped. This holds the returns of rewards within ±1.
_VECTORS = {"value.min": -100.0, "value.max": 100.0}

PAPER = dqn.LATER_PAPERS.but(_RULE, vectors=_VECTORS)
QUICK = dqn.QUICK.but(_RULE, vectors=_VECTORS)

RECIPE = recipe({"paper": PAPER, "quick": QUICK})

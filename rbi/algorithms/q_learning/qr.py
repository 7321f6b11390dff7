"""QR-DQN (Dabney et al. 2018): DQN that learns evenly spaced quantiles of the return."""

from rbi.algorithms.q_learning import dqn
from rbi.algorithms.q_learning.algorithm import recipe

_RULE = {"value.kind": "quantile"}
_PAPER_IMAGES = {"value.atoms": 201, "optimiser.lr": 5e-5, "optimiser.max_grad_norm": 10.0}

RECIPE = recipe(
    {
        "paper": dqn.LATER_PAPERS.but(_RULE, _PAPER_IMAGES),
        "quick": dqn.QUICK.but(_RULE | {"value.atoms": 16}),
    }
)

"""IQN (Dabney et al. 2018): DQN that learns the return's quantile at any fraction."""

from rbi.algorithms.q_learning import dqn
from rbi.algorithms.q_learning.algorithm import recipe

_RULE = {"value.kind": "implicit"}
_PAPER_IMAGES = {"optimiser.lr": 5e-5, "replay.warmup": 20_000}

RECIPE = recipe(
    {
        "paper": dqn.LATER_PAPERS.but(_RULE | {"value.atoms": 64}, _PAPER_IMAGES),
        "quick": dqn.QUICK.but(_RULE | {"value.atoms": 8}, vectors={"average_over": 100}),
    }
)

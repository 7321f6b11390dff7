"""Rainbow (Hessel et al. 2018): C51, double, dueling, n-step, prioritised and noisy."""

from rbi.algorithms.q_learning import c51
from rbi.algorithms.q_learning.algorithm import recipe

_RULE = {
    "double": True,
    "dueling": True,
    "noisy": True,
    "n_step": 3,
    "replay.draw": "prioritised",
    "replay.priority_from": "loss",
    "replay.priority_exponent": 0.5,
    "schedule": {"replay.weight_exponent": [[1, 1.0]]},
    "exploration.base": 0.0,
    "exploration.eval_epsilon": 0.0,
}
_PAPER_IMAGES = {
    "noisy_scale": 0.1,
    "target_every": 2000,
    "optimiser.lr": 6.25e-5,
    "optimiser.eps": 1.5e-4,
    "replay.warmup": 20_000,
}
# Van Hasselt et al. 2019.
_DATA_EFFICIENT = {
    "steps": 100_000,
    "batch": 32,
    "replay_ratio": 32.0,
    "n_step": 20,
    "target_every": 2000,
    "network.head_hidden": [256],
    "optimiser.lr": 1e-4,
    "replay.capacity": 110_000,  # All of the run, with each episode's last observation.
    "replay.warmup": 1600,
    "actors.count": 1,
    "actors.players": 1,
    "learner.publish_every": 16,
    "eval.every": 10_000,
    "log.every": 2000,
}
_PAPER = c51.PAPER.but(_RULE | {"exploration.floor_steps": 0}, _PAPER_IMAGES)

RECIPE = recipe(
    {
        "paper": _PAPER,
        "quick": c51.QUICK.but(_RULE),
        "data-efficient": _PAPER.but(
            _DATA_EFFICIENT, images={"network.convolutions": [[32, 5, 5], [64, 5, 5]]}
        ),
    }
)

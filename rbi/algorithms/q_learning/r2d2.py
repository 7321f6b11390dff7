"""R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, on overlapping sequences."""

from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.algorithm import recipe
from rbi.algorithms.registry import Preset

_RESCALED = {"rescale_values": True, "reward.clip": 0.0}
_PAPER = _RESCALED | {
    "discount": 0.997,
    "n_step": 5,
    "loss": "squared",
    "optimiser.eps": 1e-3,
    "optimiser.max_grad_norm": 40.0,
    "replay.priority_exponent": 0.9,
    "replay.weight_exponent": 0.6,
    "reward.life_ends_return": False,
}
_PAPER_IMAGES = {
    "batch": 64,
    "replay_ratio": 2.0,
    "env.max_frames": 108_000,
    "network.hidden": [512],
    "network.lstm": 512,
    "optimiser.lr": 1e-4,
    "replay.capacity": 4_000_000,
    "sequence.length": 80,
    "sequence.overlap": 40,
    "sequence.burn_in": 40,
    "actors.chunk_steps": 40,
    "actors.reload_every": 400,
}
_PAPER_VECTORS = {
    "batch": 32,
    "network.lstm": 128,
    "sequence.length": 20,
    "sequence.overlap": 10,
    "sequence.burn_in": 10,
}

_QUICK = _RESCALED | {"batch": 16, "network.lstm": 64, "network.lstm_skip": True}
_QUICK_IMAGES = {
    "target_every": 50,
    "sequence.length": 8,
    "sequence.overlap": 4,
    "sequence.burn_in": 2,
    "optimiser.lr": 5e-4,
    "learner.publish_every": 16,
}
_QUICK_VECTORS = {
    "replay_ratio": 16.0,
    "target_every": 25,
    "sequence.length": 16,
    "sequence.overlap": 8,
    "sequence.burn_in": 4,
    "learner.publish_every": 8,
}

RECIPE = recipe(
    {
        "paper": Preset(
            shared.PAPER_IMAGES | _PAPER | _PAPER_IMAGES,
            shared.PAPER_VECTORS | _PAPER | _PAPER_VECTORS,
        ),
        "quick": Preset(
            shared.QUICK_IMAGES | _QUICK | _QUICK_IMAGES,
            shared.QUICK_VECTORS | _QUICK | _QUICK_VECTORS,
        ),
    }
)

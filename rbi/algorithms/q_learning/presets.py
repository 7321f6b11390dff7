"""The parts of presets that Q-learners share."""

from typing import Any

from rbi.algorithms.common.spec import BOARD_NETWORK

PAPER_IMAGES: dict[str, Any] = {
    "steps": 800_000_000,
    "env.stack": 4,
    "env.max_frames": 50_000,
    "eval.every": 2_500_000,
    "eval.episodes": 20,
    "log.every": 100_000,
}

# Nothing is published for vectors: these keep each paper's rules at a small task's scale.
PAPER_VECTORS: dict[str, Any] = {
    "steps": 500_000,
    "batch": 128,
    "replay_ratio": 16.0,
    "target_every": 250,
    "network.hidden": [256],
    "network.head_hidden": [256],
    "optimiser.lr": 2.5e-4,
    "replay.capacity": 100_000,
    "replay.warmup": 5000,
    "reward.clip": 0.0,
    "exploration.random_updates": 0,
    "eval.every": 25_000,
    "eval.episodes": 20,
}

QUICK_IMAGES: dict[str, Any] = {
    "steps": 500_000,
    "batch": 64,
    "replay_ratio": 8.0,
    "n_step": 4,
    "target_every": 100,
    "env.stack": 4,
    "network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 4, 2]],
    "network.hidden": [256],
    "network.head_hidden": [],
    "network.layer_norm": True,
    "network.shared_torso": True,
    "network.normalise": "warmup",
    "network.pixel_gain": 8.0,
    "network.output_gain": 0.1,
    "optimiser.lr": 4e-4,
    "optimiser.final_lr_share": 0.1,
    "optimiser.eps": 1e-5,
    "replay.capacity": 100_000,
    "replay.warmup": 8000,
    "replay.priority_exponent": 0.5,
    "exploration.decay_steps": 40_000,
    "learner.publish_every": 25,
    "eval.every": 50_000,
}

QUICK_FEED_FORWARD = QUICK_IMAGES | {
    "replay_ratio": 4.0,
    "discount": 0.98,
    "target_every": 50,
    "average_over": 200,
    "network.convolutions": [[16, 4, 4], [32, 3, 1], [64, 3, 1]],
    "network.pooling": [1, 2],
    "network.grids": [1, 2],
    "optimiser.lr": 5e-4,
    "exploration.longest_repeat": 64,
}
"""For images without an LSTM. docs/algorithms/presets.md gives the reasons."""

QUICK_RBI_IMAGES = QUICK_FEED_FORWARD | {
    "batch": 32,
    "n_step": 5,
    "loss": "squared",
    "target_every": 25,
    "average_over": 100,
    "optimiser.lr": 1e-3,
    "optimiser.final_lr_share": 0.0,
    "optimiser.max_grad_norm": 10.0,
    "replay.warmup": 2000,
    "exploration.decay_steps": 10_000,
    "exploration.longest_repeat": 32,
}
"""For `rbi` on images."""

QUICK_VECTORS: dict[str, Any] = {
    "steps": 100_000,
    "batch": 128,
    "replay_ratio": 12.0,
    "n_step": 5,
    "target_every": 50,
    "network.hidden": [128, 128],
    "network.head_hidden": [],
    "network.layer_norm": True,
    "network.shared_torso": True,
    "optimiser.lr": 1e-3,
    "optimiser.final_lr_share": 0.0,
    "optimiser.eps": 1e-5,
    "optimiser.max_grad_norm": 10.0,
    "replay.capacity": 100_000,
    "replay.warmup": 1000,
    "replay.priority_exponent": 0.5,
    "reward.clip": 0.0,
    "exploration.decay_steps": 10_000,
    "learner.publish_every": 10,
    "replay.lookahead": 0,
    "learner.prefetch": False,
    "eval.every": 10_000,
    "log.every": 2000,
}

QUICK_FEED_FORWARD_VECTORS = QUICK_VECTORS | {
    "steps": 200_000,
    "loss": "squared",
    "target_every": 25,
    "average_over": 100,
    "value.scale": "auto",
    "network.normalise": "running",
    "optimiser.lr": 5e-3,
    "exploration.longest_repeat": 32,
}
"""For `rbi` and `ape`. docs/algorithms/presets.md gives the reasons."""

QUICK_GRIDS: dict[str, Any] = {
    "batch": 128,
    "replay_ratio": 4.0,
    "discount": 0.99,
    "n_step": 3,
    "loss": "squared",
    "target_every": 25,
    "average_over": 100,
    "value.scale": "auto",
    "network.convolutions": [[16, 3, 1], [32, 3, 1]],
    "network.grids": [1, 2],
    "optimiser.lr": 3e-3,
    "optimiser.final_lr_share": 0.0,
    "optimiser.max_grad_norm": 10.0,
    "reward.clip": 0.0,
    "replay.warmup": 2000,
    "replay.capacity": 100_000,
    "replay.lookahead": 0,
    "exploration.decay_steps": 20_000,
    "exploration.longest_repeat": 32,
    "actors.num_envs": 32,
    "actors.chunk_steps": 8,
    "learner.publish_every": 10,
    "learner.prefetch": False,
}
"""For `rbi` and `ape` on small images."""

QUICK_SELF_PLAY: dict[str, Any] = {
    "n_step": 1,
    "network.hidden": [256, 256],
    "network.normalise": "never",
    "optimiser.lr": 1e-3,
    "replay.capacity": 400_000,
    "exploration.epsilon": 0.5,
    "exploration.spread": 2.0,
    "exploration.longest_repeat": 1,
}
"""For `rbi` and `ape` in self-play."""

QUICK_BOARDS: dict[str, Any] = BOARD_NETWORK | {
    "batch": 256,
    "replay_ratio": 4.0,
    "network.orthogonal": True,
    "network.output_gain": 0.1,
    "replay.capacity": 100_000,
    "replay.draw": "uniform",
    "exploration.epsilon": 0.25,
    "self_play.opening_moves": 11,
    "actors.num_envs": 64,
    "actors.chunk_steps": 8,
}
"""For `rbi` and `ape` in self-play on a board."""

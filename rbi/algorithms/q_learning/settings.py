"""Settings and presets that all Q-learners share."""

from dataclasses import field
from typing import Annotated, Any, Literal

from pydantic import Field

from rbi.algorithms.exploration import ExplorationSettings
from rbi.algorithms.optimiser import OptimiserSettings
from rbi.algorithms.rewards import RewardSettings
from rbi.networks.settings import NetworkSettings
from rbi.settings import (
    FIXED,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Size,
    settings,
)


@settings
class ReplaySettings:
    """The replay memory."""

    capacity: Annotated[int, Field(ge=1, le=10**9)] = 2_000_000
    """Steps held; the oldest make way."""
    warmup: Count = 50_000
    """Steps gathered before the first update."""
    draw: Annotated[Literal["prioritised", "uniform"], FIXED] = "prioritised"
    """How a batch is drawn."""
    priority_exponent: Fraction = 0.6
    """A sample is drawn in proportion to its priority to this power."""
    weight_exponent: Fraction = 0.4
    """Its loss is weighted by that chance to minus this power, over the batch's largest weight."""
    priority_floor: Positive = 1e-6
    """Added to the TD error, so that every sample can be drawn."""
    update_priorities: bool = True
    """The learner rewrites the priorities that the actors gave."""

    def __post_init__(self) -> None:
        if self.warmup > self.capacity:
            raise ValueError(
                f"a warm-up of {self.warmup:,} steps does not fit a capacity of "
                f"{self.capacity:,}. Lower replay.warmup or raise replay.capacity"
            )


@settings
class QSettings:
    """Settings of every Q-learner."""

    batch: Size = 512
    """Samples in an update."""
    replay_ratio: NonNegative = 0.78
    """Samples trained per step acted, after the warm-up; 0 lets both sides run free."""
    discount: Fraction = 0.99
    """Gamma."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    """Rewards summed before the target bootstraps."""
    target_every: PositiveCount = 2500
    """Updates between copies to the target network."""
    loss: Literal["huber", "squared"] = "huber"
    """The loss on the TD error."""
    network: Annotated[NetworkSettings, FIXED] = field(default_factory=NetworkSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    reward: RewardSettings = field(default_factory=RewardSettings)
    exploration: ExplorationSettings = field(default_factory=ExplorationSettings)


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
    "exploration.floor_steps": 40_000,
    "learner.publish_every": 25,
    "eval.every": 50_000,
}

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
    "exploration.floor_steps": 10_000,
    "learner.publish_every": 10,
    "learner.prefetch": False,
    "eval.every": 10_000,
    "log.every": 2000,
}

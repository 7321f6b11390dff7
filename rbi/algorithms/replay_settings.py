"""Settings of the algorithms that learn action values from replay."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from rbi.algorithms.settings import AgentSettings
from rbi.algorithms.values import ValueSettings
from rbi.interfaces import ReplayPlan
from rbi.settings import FIXED, SCHEDULED, Count, Fraction, NonNegative, Positive, Size, settings


@settings
class ReplaySettings:
    """The replay memory."""

    capacity: Annotated[int, Field(ge=1, le=10**9)] = 2_000_000
    """Steps held; the oldest make way."""
    warmup: Count = 50_000
    """Steps gathered before the first update."""
    draw: Annotated[Literal["prioritised", "uniform"], FIXED] = "uniform"
    """How a batch is drawn."""
    priority_exponent: Fraction = 0.6
    """A sample is drawn in proportion to its priority to this power."""
    weight_exponent: Annotated[Fraction, SCHEDULED] = 0.4
    """Its loss is weighted by that chance to minus this power, over the batch's largest weight."""
    priority_floor: Positive = 1e-6
    """Added to the TD error, so that every sample can be drawn."""
    hindsight: Fraction = 0.0
    """In a goal environment, the share of samples whose goal becomes one that was reached later."""
    hindsight_steps: Size = 100
    """How many steps later that can be, within the episode."""

    def __post_init__(self) -> None:
        if self.warmup > self.capacity:
            raise ValueError(
                f"a warm-up of {self.warmup:,} steps does not fit a capacity of "
                f"{self.capacity:,}. Lower replay.warmup or raise replay.capacity"
            )


@settings
class OffPolicySettings(AgentSettings):
    """Settings of Q-learners and of actor-critics."""

    batch: Size = 512
    """Steps in an update; with `sequence.length`, sequences."""
    replay_ratio: NonNegative = 0.78
    """Steps trained on per step acted, after the warm-up; 0 lets both sides run free."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    """Rewards summed before the target bootstraps."""
    loss: Literal["huber", "squared"] = "huber"
    """The loss on the TD error, where value.kind is "scalar"."""
    value: ValueSettings = field(default_factory=ValueSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)

    @property
    def replay_plan(self) -> ReplayPlan:
        return ReplayPlan(
            capacity=self.replay.capacity,
            warmup=self.replay.warmup,
            ratio=self.replay_ratio,
            priority_exponent=self.replay.priority_exponent,
            hindsight=self.replay.hindsight,
            hindsight_steps=self.replay.hindsight_steps,
        )

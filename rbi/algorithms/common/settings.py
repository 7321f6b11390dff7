"""Settings that every algorithm has."""

from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.algorithms.common.optimiser import OptimiserSettings
from rbi.algorithms.common.rewards import RewardSettings
from rbi.algorithms.common.schedules import Schedules
from rbi.algorithms.common.value_losses import ValueSettings
from rbi.interfaces import ReplayPlan
from rbi.networks.settings import NetworkSettings
from rbi.settings import FIXED, SCHEDULED, Count, Fraction, NonNegative, Positive, Size, settings


@settings
class AgentSettings:
    """Settings of every algorithm."""

    discount: Fraction = 0.99
    """Gamma."""
    random_shift: Annotated[int, Field(ge=0, le=32)] = 0
    """Images are moved by up to this many pixels each way before they are trained on."""
    schedule: Schedules = field(default_factory=dict)
    """By key, the [share of the run, value] points that a setting moves through, from its own."""
    network: Annotated[NetworkSettings, FIXED] = field(default_factory=NetworkSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)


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


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve()) if path else path


@settings
class DataSettings:
    """The data set."""

    path: Annotated[str, AfterValidator(_absolute)] = ""
    """Its folder. If that moves, give the new place on a resume."""
    id: Annotated[str, FIXED] = ""
    """A digest of its contents, which is filled in when the run is made."""
    episodes: Annotated[Count, FIXED] = 0
    """Use only this many of its episodes, picked by the seed; 0 is all."""

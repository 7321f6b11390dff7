"""The settings of every algorithm, of those with a replay buffer, and of data sets."""

from dataclasses import field
from pathlib import Path
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from rbi.algorithms.common.optimiser import OptimiserSettings
from rbi.algorithms.common.rewards import RewardSettings
from rbi.algorithms.common.schedules import Schedules
from rbi.algorithms.common.value_losses import ValueSettings
from rbi.interfaces import BatchSpec, ReplayPlan
from rbi.networks.settings import NetworkSettings
from rbi.settings import FIXED, SCHEDULED, Count, Fraction, NonNegative, Positive, Size, settings


@settings
class AgentSettings:
    """Settings of every algorithm."""

    discount: Annotated[Fraction, SCHEDULED] = 0.99
    """The discount factor, gamma."""
    random_shift: Annotated[int, Field(ge=0, le=32)] = 0
    """Augment images in training by a random shift of up to this many pixels each way."""
    schedule: Schedules = field(default_factory=dict)
    """By key, [fraction of the run, value] points that a setting moves through from its own."""
    network: Annotated[NetworkSettings, FIXED] = field(default_factory=NetworkSettings)
    optimiser: OptimiserSettings = field(default_factory=OptimiserSettings)
    reward: RewardSettings = field(default_factory=RewardSettings)


@settings
class ReplaySettings:
    """The replay buffer."""

    capacity: Annotated[int, Field(ge=1, le=10**9)] = 2_000_000
    """Steps that the buffer holds. The oldest are dropped first."""
    warmup: Count = 50_000
    """Steps to collect before the first update."""
    draw: Annotated[Literal["prioritised", "uniform"], FIXED] = "uniform"
    """How batches are sampled."""
    lookahead: Annotated[int, Field(ge=0, le=64)] = 3
    """Sample each batch this many updates early, so that learner.prefetch can prepare it."""
    priority_exponent: Fraction = 0.6
    """Alpha: a sample's probability is proportional to its priority to this power."""
    weight_exponent: Annotated[Fraction, SCHEDULED] = 0.4
    """Beta: its importance weight is proportional to that probability to minus this power."""
    priority_floor: Positive = 1e-6
    """Added to the TD error in a priority, so that every step can be sampled."""
    hindsight: Fraction = 0.0
    """HER: the fraction of samples whose goal is replaced by one that was reached later."""
    hindsight_steps: Size = 100
    """That goal is taken from at most this many steps later in the episode."""

    def __post_init__(self) -> None:
        if self.warmup > self.capacity:
            raise ValueError(
                f"a warm-up of {self.warmup:,} steps does not fit a capacity of "
                f"{self.capacity:,}. Lower replay.warmup or raise replay.capacity"
            )


@settings
class ReplayAgentSettings(AgentSettings):
    """Settings of every algorithm that has a replay buffer."""

    batch: Size = 512
    """Transitions in a batch; with a sequence.length above 1, sequences."""
    replay_ratio: NonNegative = 0.78
    """Steps trained on for each step acted after the warm-up; with 0, neither side waits."""
    n_step: Annotated[int, Field(ge=1, le=1000), SCHEDULED] = 3
    """Rewards that the TD target sums before it bootstraps."""
    replay: ReplaySettings = field(default_factory=ReplaySettings)

    @property
    def batch_spec(self) -> BatchSpec:
        """Batches of transitions. If `n_step` has a schedule, they suit its largest value."""
        scheduled = [round(n_step) for _, n_step in self.schedule.get("n_step", ())]
        return BatchSpec(
            batch=self.batch,
            n_step=max([self.n_step, *scheduled]),
            all_observations=bool(scheduled),
            sampler=self.replay.draw,
        )

    @property
    def replay_plan(self) -> ReplayPlan:
        """The replay buffer that the `replay.*` settings describe."""
        return ReplayPlan(
            capacity=self.replay.capacity,
            warmup=self.replay.warmup,
            ratio=self.replay_ratio,
            lookahead=self.replay.lookahead,
            priority_exponent=self.replay.priority_exponent,
            hindsight=self.replay.hindsight,
            hindsight_steps=self.replay.hindsight_steps,
        )


@settings
class OffPolicySettings(ReplayAgentSettings):
    """Settings of Q-learners and of actor-critics."""

    loss: Literal["huber", "squared"] = "huber"
    """The loss on the TD error, where value.kind is "scalar"."""
    value: ValueSettings = field(default_factory=ValueSettings)


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve()) if path else path


@settings
class DataSettings:
    """The data: a data set, or for an algorithm with a replay buffer also a run that saved one."""

    path: Annotated[str, AfterValidator(_absolute)] = ""
    """The data's folder. If it moves, give the new path on a resume."""
    id: Annotated[str, FIXED] = ""
    """A digest of its contents, which is filled in when the run is created."""
    episodes: Annotated[Count, FIXED] = 0
    """Use only this many of a data set's episodes, chosen by the seed; 0 is all."""

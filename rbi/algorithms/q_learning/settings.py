"""Settings that all Q-learners share."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from rbi.algorithms.exploration import ExplorationSettings
from rbi.algorithms.settings import AgentSettings
from rbi.algorithms.values import ValueSettings
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Count,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Size,
    SizeOrZero,
    settings,
)


@settings
class ReplaySettings:
    """The replay memory."""

    capacity: Annotated[int, Field(ge=1, le=10**9)] = 2_000_000
    """Steps held; the oldest make way."""
    warmup: Count = 50_000
    """Steps gathered before the first update."""
    draw: Annotated[Literal["prioritised", "uniform", "fresh"], FIXED] = "prioritised"
    """How a batch is drawn. "fresh" keeps no replay: the newest `batch` steps train once."""
    max_lag: SizeOrZero = 1
    """With "fresh", the updates by which an actor's weights may be behind."""
    priority_from: Annotated[Literal["td_error", "loss"], FIXED] = "td_error"
    """Actors can't tell a "loss", so with it a new sample gets the highest priority yet."""
    priority_exponent: Fraction = 0.6
    """A sample is drawn in proportion to its priority to this power."""
    weight_exponent: Annotated[Fraction, SCHEDULED] = 0.4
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
class SequenceSettings:
    """The stretches of steps that replay holds. Without an LSTM, a length of 1 is the usual."""

    length: Annotated[Size, FIXED] = 1
    """Steps trained on."""
    overlap: Annotated[SizeOrZero, FIXED] = 0
    """Steps that one sequence shares with the next."""
    burn_in: Annotated[SizeOrZero, FIXED] = 0
    """Steps before those, which only bring the LSTM's stored state up to date."""
    priority_mix: Fraction = 0.9
    """A sequence's priority is this share of its steps' largest, and the rest of their mean."""

    def __post_init__(self) -> None:
        if self.overlap >= self.length:
            raise ValueError(
                f"sequences of {self.length} steps can't overlap by {self.overlap}. "
                "Set sequence.overlap below sequence.length"
            )


@settings
class QSettings(AgentSettings):
    """Settings of every Q-learner."""

    batch: Size = 512
    """Sequences in an update; without an LSTM, usually single steps."""
    replay_ratio: NonNegative = 0.78
    """Steps trained on per step acted, after the warm-up; 0 lets both sides run free."""
    n_step: Annotated[int, Field(ge=1, le=1000)] = 3
    """Rewards summed before the target bootstraps."""
    target_every: PositiveCount = 2500
    """Updates between copies to the target network."""
    average_over: PositiveCount = 1
    """Actors and evaluations get a moving average of the weights, over about so many updates."""
    double: bool = True
    """The online network picks the action that the target network values. Off, the target does."""
    dueling: Annotated[bool, FIXED] = True
    """Action values are a state value plus centred advantages."""
    noisy: Annotated[bool, FIXED] = False
    """The layers of Q's head add noise of a learnt size, except in evaluation."""
    noisy_scale: Annotated[Positive, FIXED] = 0.5
    """That size at the start, over the square root of a layer's inputs."""
    loss: Literal["huber", "squared"] = "huber"
    """The loss on the TD error, where value.kind is "scalar"."""
    rescale_values: Annotated[bool, FIXED] = False
    """Learn sign(Q)(sqrt(|Q| + 1) - 1) + rescale_eps * Q, so that rewards need no clipping."""
    rescale_eps: Annotated[Positive, FIXED] = 1e-3
    """Keeps the slope of that function's inverse bounded."""
    value: ValueSettings = field(default_factory=ValueSettings)
    replay: ReplaySettings = field(default_factory=ReplaySettings)
    sequence: SequenceSettings = field(default_factory=SequenceSettings)
    exploration: ExplorationSettings = field(default_factory=ExplorationSettings)

    @property
    def is_stochastic(self) -> bool:
        return self.noisy or self.value.kind == "implicit"

"""Settings that all Q-learners share."""

from dataclasses import field
from typing import Annotated, Literal

from rbi.algorithms.common.exploration import ExplorationSettings
from rbi.algorithms.common.settings import OffPolicySettings, ReplaySettings
from rbi.settings import (
    FIXED,
    Fraction,
    Positive,
    PositiveCount,
    Size,
    SizeOrZero,
    settings,
)


@settings
class QReplaySettings(ReplaySettings):
    """The replay memory."""

    draw: Annotated[Literal["prioritised", "uniform", "fresh"], FIXED] = "prioritised"  # type: ignore[assignment]
    """How a batch is drawn. "fresh" keeps no replay: the newest `batch` steps train once."""
    max_lag: SizeOrZero = 1
    """With "fresh", the updates by which an actor's weights may be behind."""
    priority_from: Annotated[Literal["td_error", "loss"], FIXED] = "td_error"
    """Actors can't tell a "loss", so with it a new sample gets the highest priority yet."""
    update_priorities: bool = True
    """The learner rewrites the priorities that the actors gave."""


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
class QSettings(OffPolicySettings):
    """Settings of every Q-learner."""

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
    rescale_values: Annotated[bool, FIXED] = False
    """Learn sign(Q)(sqrt(|Q| + 1) - 1) + rescale_eps * Q, so that rewards need no clipping."""
    rescale_eps: Annotated[Positive, FIXED] = 1e-3
    """Keeps the slope of that function's inverse bounded."""
    replay: QReplaySettings = field(default_factory=QReplaySettings)
    sequence: SequenceSettings = field(default_factory=SequenceSettings)
    exploration: ExplorationSettings = field(default_factory=ExplorationSettings)

    @property
    def is_stochastic(self) -> bool:
        return self.noisy or self.value.kind == "implicit"

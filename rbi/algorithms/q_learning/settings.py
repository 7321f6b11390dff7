"""The settings of Q-learners, and those that RBI adds."""

from dataclasses import field
from typing import Annotated, Literal

from rbi.algorithms.common.exploration import ExplorationSettings
from rbi.algorithms.common.policy_improvement import COUNTING_STEPS, ImprovementSettings
from rbi.algorithms.common.settings import OffPolicySettings, ReplaySettings
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Fraction,
    NonNegative,
    Positive,
    PositiveCount,
    Size,
    SizeOrZero,
    settings,
)


@settings
class QReplaySettings(ReplaySettings):
    """The replay buffer."""

    draw: Annotated[Literal["prioritised", "uniform", "fresh"], FIXED] = "prioritised"  # type: ignore[assignment]
    """How batches are sampled. "fresh" keeps no buffer: each `batch` new steps are used once."""
    max_lag: SizeOrZero = 1
    """With "fresh", the updates by which an actor's weights may be behind the learner's."""
    priority_from: Annotated[Literal["td_error", "loss"], FIXED] = "td_error"
    """What a priority is. Actors can't compute the "loss", so new steps get the highest so far."""
    update_priorities: bool = True
    """Replace a sample's priority, which its actor computed, each time that it is trained on."""


@settings
class SequenceSettings:
    """The sequences of steps that are sampled. Without an LSTM, a length of 1 is usual."""

    length: Annotated[Size, FIXED] = 1
    """Steps of each sequence that are trained on."""
    overlap: Annotated[SizeOrZero, FIXED] = 0
    """Steps that one sequence shares with the next."""
    burn_in: Annotated[SizeOrZero, FIXED] = 0
    """Steps before the trained ones, which only bring the stored hidden state up to date."""
    priority_mix: Fraction = 0.9
    """Eta: a sequence's priority is eta * max + (1 - eta) * mean of its steps' priorities."""
    trace_decay: Fraction = 0.0
    """Lambda of tree backup, which extends a TD target as far as the actions follow the policy."""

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
    """Updates between copies of the online network to the target network."""
    average_over: PositiveCount = 1
    """Act and evaluate with a moving average of the weights, over about this many updates."""
    double: bool = True
    """Double Q-learning: the online network chooses the action that the target network values."""
    dueling: Annotated[bool, FIXED] = True
    """Use a dueling head, whose Q-values are a state value plus centred advantages."""
    noisy: Annotated[bool, FIXED] = False
    """Use noisy layers (NoisyNet) in the Q head. Evaluation turns the noise off."""
    noisy_scale: Annotated[Positive, FIXED] = 0.5
    """The initial deviation of that noise is this over the square root of a layer's inputs."""
    rescale_values: Annotated[bool, FIXED] = False
    """Learn sign(Q)(sqrt(|Q| + 1) - 1) + rescale_eps * Q, so that rewards need no clipping."""
    rescale_eps: Annotated[Positive, FIXED] = 1e-3
    """The linear term of that function, which bounds the slope of its inverse."""
    replay: QReplaySettings = field(default_factory=QReplaySettings)
    sequence: SequenceSettings = field(default_factory=SequenceSettings)
    exploration: ExplorationSettings = field(default_factory=ExplorationSettings)

    @property
    def is_stochastic(self) -> bool:
        """Whether the network samples random numbers in its forward pass."""
        return self.noisy or self.value.kind == "implicit"


@settings
class RbiRuleSettings(ImprovementSettings):
    """RBI's improvement step from beta to pi, and the points where its paper and code differ."""

    policy_weight: Annotated[NonNegative, SCHEDULED] = 1.0
    """The weight of the policy loss, relative to the Q loss."""
    reanalyse: Annotated[Fraction, SCHEDULED] = 0.0
    """The weight in beta's target of a pi computed from the newest networks, and not stored."""
    target_policy: Literal["network", "stored", "rerouted"] = "network"
    """The policy in the TD target: the target network's beta, the actor's pi, or the target's."""
    priority: Literal["td", "relative", "smaller"] = "td"
    """The replay priority: |TD error|, that divided by |V|, or the smaller of the two."""
    policy_weighting: Literal["importance", "value_gap"] = "importance"
    """Weight the policy loss like the Q loss, or by the value at stake between beta and pi."""
    explore_above_score: bool = False
    """Explore only once an episode scores high - rank * |high|, from the last evaluation's high."""


@settings
class RbiSettings(QSettings):
    """Settings of RBI."""

    rbi: RbiRuleSettings = field(default_factory=RbiRuleSettings)

    def __post_init__(self) -> None:
        if self.rbi.step in COUNTING_STEPS:
            raise ValueError(f"the step {self.rbi.step} counts a data set. Use `rbi offline`")
        if not self.double:
            raise ValueError(
                "RBI's target has no maximum for `double` to change. See rbi.target_policy"
            )

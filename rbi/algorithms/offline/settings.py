"""Settings of learning from a data set."""

from dataclasses import field
from typing import Annotated, Literal

from pydantic import Field

from rbi.algorithms.common.policy_improvement import COUNTING_STEPS, ImprovementSettings
from rbi.algorithms.common.settings import AgentSettings, DataSettings
from rbi.settings import FIXED, SCHEDULED, Fraction, NonNegative, Share, Size, settings


@settings
class SplitDataSettings(DataSettings):
    """The data set."""

    validation: Annotated[float, Field(ge=0, lt=1), FIXED] = 0.1
    """The fraction of the episodes that is held out for validation."""


@settings
class OfflineSettings(AgentSettings):
    """Settings of learning from observations. Each step that is trained on counts to `steps`."""

    discount: Fraction = 0.99
    """The discount factor, gamma."""
    batch: Size = 32
    """Steps in a batch."""
    value_weight: Annotated[NonNegative, SCHEDULED] = 1.0
    """The weight of the Q loss, relative to the loss of behaviour cloning."""
    q_target: Annotated[Literal["return", "td"], FIXED] = "return"
    """What Q is fitted to: the Monte Carlo return, or a one-step temporal-difference target."""
    target_policy: Literal["beta", "pi"] = "beta"
    """The policy whose value a target bootstraps from. With "pi" and "td", the improvement step
    is repeated within the targets, as in BCQ, SPIBB-DQN and CQL."""
    target_rate: Share = 0.01
    """For "td", the fraction of the way that the target network moves with each update."""
    cql_weight: Annotated[NonNegative, SCHEDULED] = 0.0
    """The weight of CQL's penalty, logsumexp(Q) - Q(s, a), relative to the Q loss."""
    count_bits: Annotated[int, Field(ge=0, le=40), FIXED] = 16
    """The bits of the hash by which observations are counted, for "spibb" and "soft_spibb". More
    bits tell more observations apart, and with 0 nothing is counted."""
    data: SplitDataSettings = field(default_factory=SplitDataSettings)
    rbi: ImprovementSettings = field(default_factory=ImprovementSettings)

    def __post_init__(self) -> None:
        if self.rbi.step in COUNTING_STEPS and not self.count_bits:
            raise ValueError(f"the step {self.rbi.step} needs a run with count_bits above 0")
        if self.network.lstm:
            raise ValueError(
                "a data set's steps are sampled one by one, so there is no LSTM. Set network.lstm "
                "to 0, and raise env.stack for a longer memory"
            )

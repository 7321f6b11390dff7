"""Settings of learning from a data set."""

from dataclasses import field
from typing import Annotated

from pydantic import Field

from rbi.algorithms.common.policy_improvement import ImprovementSettings
from rbi.algorithms.common.settings import AgentSettings, DataSettings
from rbi.settings import FIXED, SCHEDULED, Fraction, NonNegative, Size, settings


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
    data: SplitDataSettings = field(default_factory=SplitDataSettings)
    rbi: ImprovementSettings = field(default_factory=ImprovementSettings)

    def __post_init__(self) -> None:
        if self.network.lstm:
            raise ValueError(
                "a data set's steps are sampled one by one, so there is no LSTM. Set network.lstm "
                "to 0, and raise env.stack for a longer memory"
            )

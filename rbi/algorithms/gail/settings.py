"""The settings of GAIL."""

from dataclasses import field
from typing import Annotated

from rbi.algorithms.common.settings import DataSettings
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.settings import FIXED, NonNegative, Positive, Size, settings


@settings
class DiscriminatorSettings:
    """The discriminator between the data set's steps and the agent's. It has its own encoder."""

    hidden: Annotated[tuple[Size, ...], FIXED] = (100, 100)
    """The widths of its tanh layers, which see the observation and the action."""
    lr: Positive = 3e-4
    """The learning rate of the discriminator's Adam."""
    minibatches: Size = 1
    """The discriminator's gradient steps in an update. Together they see each step once."""
    entropy_weight: NonNegative = 1e-3
    """The weight of a bonus for the entropy of the discriminator's predictions."""
    absorbing: bool = True
    """Reward termination as an absorbing state. If off, survival is always rewarded."""


@settings
class GailSettings(OnPolicySettings):
    """Settings of GAIL."""

    data: DataSettings = field(default_factory=DataSettings)
    discriminator: DiscriminatorSettings = field(default_factory=DiscriminatorSettings)

    def __post_init__(self) -> None:
        if self.normalise_rewards or self.discount == 1:
            raise ValueError(
                "gail scales its own reward, by 1 - discount. Set normalise_rewards to false, and "
                "discount below 1"
            )

"""Settings of imitation."""

from dataclasses import field
from typing import Annotated

from rbi.algorithms.common.settings import DataSettings
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.settings import FIXED, NonNegative, Positive, Size, settings


@settings
class DiscriminatorSettings:
    """The network that tells the data set's steps from the agent's. It has its own encoder."""

    hidden: Annotated[tuple[Size, ...], FIXED] = (100, 100)
    """Widths of its tanh layers, which see the observation and the action."""
    lr: Positive = 3e-4
    """Of its Adam."""
    minibatches: Size = 1
    """Its gradient steps in an update. Together they see each step once."""
    entropy_weight: NonNegative = 1e-3
    """A bonus for its own doubt."""
    absorbing: bool = True
    """An episode's end is judged like a state that lasts for ever. Off, survival always pays."""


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

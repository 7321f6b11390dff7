"""The public base class of a change to a built-in algorithm."""

from collections.abc import Mapping
from typing import Any, ClassVar, Self

from torch import Tensor, nn

from rbi.algorithms.common.spec import Preset
from rbi.algorithms.extension.steps import ActingStep, RewardSteps, UpdateContext
from rbi.interfaces import Tensors, ValueHead
from rbi.networks.network import Network
from rbi.ops.distributional import ValueDistribution


class Algorithm(nn.Module):
    """Changes a built-in algorithm. Subclass it, and train it as `file.py:Name`.

    Settings of its own go in a nested class `Settings`, as annotated names with defaults.

    It is a torch module. Its submodules, parameters and buffers are moved to the device, trained,
    saved and resumed. If it changes how the agent acts, they are sent to the actors too.
    """

    base: ClassVar["str | type[Algorithm]"] = "dqn"
    """What it changes: the name of a built-in algorithm, or another subclass of this class."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Config values by dotted key, which go on top of each of the base's presets."""
    presets: ClassVar[Mapping[str, Preset]] = {}
    """Values for one preset alone, on top of `defaults`. A new name starts from "paper"."""
    section: ClassVar[str] = ""
    """A prefix for its settings and metrics. If one of those settings is `enabled`, the whole class
    is left out while that is false."""

    def __new__(cls, *args: Any, **kwargs: Any) -> Self:
        algorithm = super().__new__(cls)
        nn.Module.__init__(algorithm)  # A subclass need not call `super().__init__`.
        return algorithm

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        """Its own settings and the base's, such as `self.settings.discount`. A scheduled one has
        its present value."""

    def heads(self, actions: int) -> Mapping[str, int]:
        """Return the heads to add to the network: each one's name and number of outputs."""
        return {}

    def value_heads(self) -> Mapping[str, ValueHead]:
        """Return further value heads by name. `change_rewards` gives each one's rewards."""
        return {}

    def future_steps(self) -> int:
        """Return the largest k for which the hooks call `steps.ahead(k)`."""
        return 0

    def build_modules(self, network: Network) -> None:
        """Create modules whose sizes depend on the new `network`, or change it in place."""

    def initial_state(self, count: int) -> Tensors:
        """Return the state [E, ...] with which each of `count` environments starts an episode."""
        return {}

    def observe_step(self, step: ActingStep) -> Tensors | None:
        """Update `step.state` before an action is chosen.

        It may return values [E, ...] to store with the step, which become `steps.stored`.
        """
        return None

    def policy(self, outputs: Tensors, chances: Tensor, explores: bool) -> Tensor:
        """Return a Q-learner's action probabilities, or an actor-critic's actions in [-1, 1].

        The arguments are passed by position, so an override may name them as it likes.

        Args:
            outputs: The network's outputs [E, ...] by head, and the environments' states.
            chances: The base's probabilities or actions [E, A], in the shape of the result.
            explores: True in actors, and false in evaluation.
        """
        return chances

    def before_update(self, context: UpdateContext) -> None:
        """Act on the networks before each update, without gradients."""

    def change_inputs(self, inputs: Tensor) -> Tensor:
        """Augment one part of the observation for training: [T, B, C, H, W] or [T, B, D]."""
        return inputs

    def change_rewards(self, steps: RewardSteps) -> Tensor | Tensors:
        """Return the reward of each step, before returns are summed. It has no gradient.

        It may also be a dict with maybe that as "reward", the rewards of each of `value_heads` by
        its name, and other values to log.
        """
        return steps.reward

    def change_target(self, steps: Any) -> Tensor | ValueDistribution:
        """Return the TD target of each step in the units of the rewards. It has no gradient."""
        return steps.target_distribution

    def loss(self, steps: Any) -> Tensor | Tensors:
        """Return the loss of each step, shaped like `steps.loss`, which is the base's.

        It may also be a dict with that as "loss", maybe a "priority", and other values to log.
        """
        return steps.loss

    def change_policy_loss(self, steps: Any) -> Tensor | Tensors:
        """Return an actor-critic's policy loss, as `loss` returns that of its critics."""
        return steps.loss

    def after_update(self, context: UpdateContext) -> None:
        """Act on the networks after each update, without gradients."""

"""The kinds of value head, scalar or distributional, each with the loss that fits it."""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn

from rbi.interfaces import Tensors
from rbi.networks.scaled_head import ScaledHead
from rbi.networks.value_heads import CategoricalHead, ImplicitHead, QuantileHead
from rbi.ops.distributional import ValueDistribution, atoms_of_action, projected, quantile_loss
from rbi.ops.distributions import kl_to_logits
from rbi.ops.losses import td_loss
from rbi.ops.values import ValueTransform, of_action
from rbi.settings import FIXED, NonNegative, settings


@settings
class ValueSettings:
    """What is learnt about each action's return."""

    kind: Annotated[Literal["scalar", "categorical", "quantile", "implicit"], FIXED] = "scalar"
    """Learn its mean, or its distribution as in C51, QR-DQN or IQN."""
    atoms: Annotated[int, Field(ge=2, le=1024), FIXED] = 51
    """Atoms or quantiles in a distribution; for "implicit", fractions sampled in each pass."""
    min: Annotated[float, FIXED] = -10.0
    """The lowest atom of "categorical"; with rescale_values, in the rescaled units."""
    max: Annotated[float, FIXED] = 10.0
    """The highest atom of "categorical"."""
    huber: NonNegative = 1.0
    """Kappa of the quantile Huber loss. Only with 0 are the quantiles unbiased."""
    scale: Annotated[Literal["auto", "none"], FIXED] = "none"
    """With "auto", learn in units of the typical reward. The "categorical" kind does not."""

    def __post_init__(self) -> None:
        if self.min >= self.max:
            raise ValueError(f"value.min={self.min} is not below value.max={self.max}. Lower it")

    @property
    def is_scaled(self) -> bool:
        """Whether the head is a `ScaledHead`. A categorical one has the range that it was given."""
        return self.scale == "auto" and self.kind != "categorical"


class ScalarValues:
    """Plain Q-values. The distributional kinds override how they are built, read and fitted.

    They read a network's outputs `q` [..., A] and `q/*`, which are in the units of `transform`.
    """

    _fitted = "q"
    """The output that holds the values that the loss fits."""

    def __init__(self, settings: ValueSettings, transform: ValueTransform, loss: str) -> None:
        self._settings, self._transform, self._huber = settings, transform, loss == "huber"

    def head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        """Build the head on `size` features. `body(n)` makes layers with n outputs an action."""
        head = self._head(body, size)
        return ScaledHead(head, self._transform) if self._settings.is_scaled else head

    def distribution(self, outputs: Tensors) -> ValueDistribution:
        """Return each action's value distribution [..., A, N], in the units of the rewards."""
        return ValueDistribution.uniform(self._transform.inverse(outputs["q"])[..., None])

    def loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        """Return the loss [...] of `action` [...] against a TD target in the rewards' units."""
        if self._settings.is_scaled:
            outputs = {**outputs, self._fitted: outputs["q/unscaled"]}
            target = ValueDistribution(target.atoms / outputs["q/scale"][..., None], target.probs)
        return self._loss(outputs, action, target)

    def _head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        return body(1)

    def _loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        value = of_action(outputs["q"], action)
        return td_loss(value, self._transform.forward(target.mean), self._huber)

    def _transformed(self, target: ValueDistribution) -> ValueDistribution:
        return ValueDistribution(self._transform.forward(target.atoms), target.probs)

    def _mean(self, values: ValueDistribution) -> Tensor:
        """Return Q from a head's distribution. The mean is taken in the units of the rewards."""
        returns = ValueDistribution(self._transform.inverse(values.atoms), values.probs)
        return self._transform.forward(returns.mean)


class CategoricalValues(ScalarValues):
    """C51: probabilities on a fixed grid of returns, fitted by a KL divergence."""

    @property
    def _grid(self) -> tuple[float, float, int]:
        return self._settings.min, self._settings.max, self._settings.atoms

    def _head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        support = torch.linspace(*self._grid)
        return CategoricalHead(body(len(support)), self._mean, support)

    def distribution(self, outputs: Tensors) -> ValueDistribution:
        atoms = self._transform.inverse(outputs["q/atoms"])
        return ValueDistribution(atoms, outputs["q/logits"].softmax(dim=-1))

    def _loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        probs = projected(self._transformed(target), *self._grid)
        return kl_to_logits(probs, atoms_of_action(outputs["q/logits"], action))


class QuantileValues(ScalarValues):
    """QR-DQN: quantiles at fixed fractions, fitted by quantile regression."""

    _fitted = "q/atoms"

    def _head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        return QuantileHead(body(self._settings.atoms), self._mean, self._settings.atoms)

    def distribution(self, outputs: Tensors) -> ValueDistribution:
        return ValueDistribution.uniform(self._transform.inverse(outputs["q/atoms"]))

    def _loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        quantiles, fractions = atoms_of_action(outputs["q/atoms"], action), outputs["q/fractions"]
        return quantile_loss(quantiles, fractions, self._transformed(target), self._settings.huber)


class ImplicitValues(QuantileValues):
    """IQN: quantiles at sampled fractions, which are an input of the head."""

    def _head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        return ImplicitHead(body(1), self._mean, self._settings.atoms, size)


VALUE_KINDS = {
    "scalar": ScalarValues,
    "categorical": CategoricalValues,
    "quantile": QuantileValues,
    "implicit": ImplicitValues,
}

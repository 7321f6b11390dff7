"""What a value head stands for: a mean or a distribution, each with its loss."""

from collections.abc import Callable
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional

from rbi.interfaces import Tensors
from rbi.networks.value_heads import CategoricalHead, ImplicitHead, QuantileHead
from rbi.ops.distributional import ValueDistribution, atoms_of_action, projected, quantile_loss
from rbi.ops.distributions import kl_to_logits
from rbi.ops.values import of_action, rescale, unscale
from rbi.settings import FIXED, NonNegative, settings


@settings
class ValueSettings:
    """What is learnt of each action's return."""

    kind: Annotated[Literal["scalar", "categorical", "quantile", "implicit"], FIXED] = "scalar"
    """Its mean, or its distribution as in C51, QR-DQN or IQN."""
    atoms: Annotated[int, Field(ge=2, le=1024), FIXED] = 51
    """The points of a distribution; for "implicit", the fractions that each pass draws."""
    min: Annotated[float, FIXED] = -10.0
    """The lowest atom of "categorical"; with rescale_values, in the rescaled units."""
    max: Annotated[float, FIXED] = 10.0
    """The highest."""
    huber: NonNegative = 1.0
    """Errors of quantiles below this count as squared. Only with 0 are they true quantiles."""

    def __post_init__(self) -> None:
        if self.min >= self.max:
            raise ValueError(f"value.min={self.min} is not below value.max={self.max}. Lower it")


class ValueTransform:
    """A network's values are returns, or with an `eps` their rescaled form."""

    def __init__(self, eps: float | None) -> None:
        self._eps = eps

    def inverse(self, value: Tensor) -> Tensor:
        return unscale(value, self._eps) if self._eps else value

    def forward(self, value: Tensor) -> Tensor:
        return rescale(value, self._eps) if self._eps else value

    def mean(self, returns: ValueDistribution) -> Tensor:
        """From and to the network's units. The mean itself is that of the true returns."""
        return self.forward(ValueDistribution(self.inverse(returns.atoms), returns.masses).mean)


class Scalar:
    """The interface of all kinds. They read a network's outputs `q` [..., A] and `q/*`."""

    def __init__(self, settings: ValueSettings, units: ValueTransform, loss: str) -> None:
        self._settings, self._units, self._loss = settings, units, loss

    def head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        """`body(n)` makes the layers that give n numbers for each action."""
        return body(1)

    def returns(self, outputs: Tensors) -> ValueDistribution:
        """[..., A, N], in the units of the rewards."""
        return ValueDistribution.uniform(self._units.inverse(outputs["q"])[..., None])

    def loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        """The loss [...] of `action` [...] against a `target` in the units of the rewards."""
        taken, wanted = of_action(outputs["q"], action), self._units.forward(target.mean)
        if self._loss == "huber":
            return functional.huber_loss(taken, wanted, reduction="none")
        return 0.5 * (taken - wanted).square()

    def _for_network(self, target: ValueDistribution) -> ValueDistribution:
        return ValueDistribution(self._units.forward(target.atoms), target.masses)


class Categorical(Scalar):
    @property
    def _grid(self) -> tuple[float, float, int]:
        return self._settings.min, self._settings.max, self._settings.atoms

    def head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        support = torch.linspace(*self._grid)
        return CategoricalHead(body(len(support)), self._units.mean, support)

    def returns(self, outputs: Tensors) -> ValueDistribution:
        return ValueDistribution(
            self._units.inverse(outputs["q/atoms"]), outputs["q/logits"].softmax(-1)
        )

    def loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        masses = projected(self._for_network(target), *self._grid)
        return kl_to_logits(masses, atoms_of_action(outputs["q/logits"], action))


class Quantile(Scalar):
    def head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        return QuantileHead(body(self._settings.atoms), self._units.mean, self._settings.atoms)

    def returns(self, outputs: Tensors) -> ValueDistribution:
        return ValueDistribution.uniform(self._units.inverse(outputs["q/atoms"]))

    def loss(self, outputs: Tensors, action: Tensor, target: ValueDistribution) -> Tensor:
        taken, fractions = atoms_of_action(outputs["q/atoms"], action), outputs["q/fractions"]
        return quantile_loss(taken, fractions, self._for_network(target), self._settings.huber)


class Implicit(Quantile):
    def head(self, body: Callable[[int], nn.Module], size: int) -> nn.Module:
        return ImplicitHead(body(1), self._units.mean, self._settings.atoms, size)


KINDS = {"scalar": Scalar, "categorical": Categorical, "quantile": Quantile, "implicit": Implicit}

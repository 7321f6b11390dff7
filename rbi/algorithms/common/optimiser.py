"""The gradient step: clipping, learning rates, a guard against overflow, and the optimiser."""

import math
from collections.abc import Set
from dataclasses import field
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from rbi.algorithms.common.optimiser_backends import BUILT_IN, TorchOptimiser, torch_optimiser
from rbi.interfaces import Progress, Tensors
from rbi.networks.critics import Critics
from rbi.networks.network import Network
from rbi.settings import (
    FIXED,
    SCHEDULED,
    Discount,
    Fraction,
    NonNegative,
    Positive,
    Table,
    settings,
)

_LARGEST_NORM = 1e18
"""A larger gradient counts as an overflow, since its square has to fit float32."""


@settings
class OptimiserSettings:
    """The optimiser."""

    kind: Annotated[str, FIXED] = "adam"
    """"adam", "rmsprop", or the name of a class in torch.optim, such as "SGD" or "RAdam"."""
    kwargs: Annotated[Table, FIXED] = field(default_factory=dict)
    """Further keyword arguments for a class of torch.optim, such as {momentum = 0.9}."""
    lr: Annotated[Positive, SCHEDULED] = 6.25e-5
    """The learning rate at the start of the run."""
    encoder_lr_scale: NonNegative = 1.0
    """Multiplies the learning rate of the encoder and the `hidden` layers; 0 freezes them."""
    lstm_lr_scale: NonNegative = 1.0
    """Multiplies the learning rate of the LSTM."""
    policy_lr_scale: NonNegative = 1.0
    """Multiplies the learning rate of the policy head, and of its torso unless that is shared."""
    value_lr_scale: NonNegative = 1.0
    """Multiplies the learning rate of the value head, and of its torso unless that is shared."""
    final_lr_share: Fraction = 1.0
    """The learning rate falls linearly to this fraction of `lr` at the end of the run."""
    eps: Positive = 1.5e-4
    """Epsilon, which is added to the denominator of the step, outside the square root."""
    betas: tuple[Discount, Discount] = (0.9, 0.999)
    """The decay rates of the moving averages of "adam", or of a class that has `betas`."""
    weight_decay: NonNegative = 0.0
    """Decoupled weight decay, as in AdamW: each step shrinks the weights by this times the rate."""
    max_grad_norm: NonNegative = 0.0
    """Clip the gradient to this global norm; 0 is off."""
    rmsprop_decay: Discount = 0.95
    """The decay rate of the moving averages of "rmsprop"."""
    rmsprop_centred: Annotated[bool, FIXED] = True
    """"rmsprop" divides by the gradient's standard deviation, not by its root mean square."""

    def __post_init__(self) -> None:
        if self.kind not in BUILT_IN:
            torch_optimiser(
                [torch.zeros(1)], self
            )  # To refuse wrong arguments before a run starts.
        elif self.kwargs:
            raise ValueError(
                f'optimiser.kwargs is for a class of torch.optim, not for "{self.kind}". Set '
                'optimiser.kind to one, such as "Adam", or remove optimiser.kwargs'
            )

    def lr_at(self, progress: Progress) -> float:
        """Return the learning rate at this point of the run."""
        return self.lr * (1 - (1 - self.final_lr_share) * progress.fraction)


class Optimiser:
    """Takes gradient steps on one network.

    Its state is tensors only. The settings come from the config, so a resume can change them.
    """

    def __init__(
        self, network: nn.Module, settings: OptimiserSettings, further: Tensors | None = None
    ) -> None:
        """It trains the parameters of `network`, and any `further` ones by name."""
        self._max_grad_norm = settings.max_grad_norm
        self._parameters = {**dict(network.named_parameters()), **(further or {})}
        groups: dict[float, dict[str, Any]] = {}
        for name, parameter in self._parameters.items():
            has_groups = isinstance(network, Network | Critics) and name not in (further or ())
            parts = network.parameter_groups(name) if has_groups else ()  # type: ignore[operator]
            scale = math.prod(getattr(settings, f"{part}_lr_scale") for part in parts)
            groups.setdefault(scale, {})[name] = parameter
        backend = BUILT_IN.get(settings.kind, TorchOptimiser)
        self._by_lr_scale = {scale: backend(group, settings) for scale, group in groups.items()}

    def step(self, loss: Tensor, lr: float) -> Tensor:
        """Take one step on a scalar loss, and return the gradient's norm before clipping.

        If the loss or the gradient overflows, the weights stay as they are and the norm is NaN.
        """
        parameters = [one for one in self._parameters.values() if one.requires_grad]
        # The loss may have passed through another network, whose weights must get no gradient.
        loss.backward(inputs=parameters)
        with torch.no_grad():
            gradients = [one.grad for one in parameters if one.grad is not None]
            norm = nn.utils.get_total_norm(gradients, foreach=True)
            is_finite = loss.isfinite() & (norm < _LARGEST_NORM)
            limit = self._max_grad_norm
            clip_divisor = ((norm + 1e-6) / limit).clamp(min=1) if limit else None
            for scale, backend in self._by_lr_scale.items():
                backend.step(lr * scale, clip_divisor, is_finite)
            for parameter in parameters:
                parameter.grad = None
            return torch.where(is_finite, norm, torch.nan)

    def forget(self, parameters: Set[Tensor]) -> None:
        """Return these parameters' state, such as Adam's moments, to what it was at the start."""
        names = {name for name, one in self._parameters.items() if one in parameters}
        for backend in self._by_lr_scale.values():
            backend.forget(names)

    def state_dict(self) -> dict[str, Tensor]:
        """Return the state by `parameter:key`, such as `heads.q.output.bias:exp_avg`."""
        backends = self._by_lr_scale.values()
        return {key: value for one in backends for key, value in one.state_dict().items()}

    def load_state_dict(self, state: Tensors) -> None:
        for backend in self._by_lr_scale.values():
            backend.load_state_dict(state)

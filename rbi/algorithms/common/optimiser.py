"""A gradient step, and the optimiser's state as named tensors."""

import math
from typing import Annotated, Literal

import torch
from pydantic import Field
from torch import Tensor, nn
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rbi.interfaces import Progress, Tensors
from rbi.networks.critics import Critics
from rbi.networks.network import Network
from rbi.settings import FIXED, SCHEDULED, Fraction, NonNegative, Positive, settings

_LARGEST_NORM = 1e18
"""The optimisers' moments hold squared gradients, which have to fit float32."""
_NEGLIGIBLE, _TIDY_EVERY = 1e-30, 32
_MOMENTS = {"adam": ("exp_avg", "exp_avg_sq"), "rmsprop": ("grad_avg", "square_avg")}


@settings
class OptimiserSettings:
    """The gradient step."""

    kind: Annotated[Literal["adam", "rmsprop"], FIXED] = "adam"
    """The rule of the step."""
    lr: Annotated[Positive, SCHEDULED] = 6.25e-5
    """The learning rate at the start."""
    encoder_lr_scale: NonNegative = 1.0
    """Multiplies it for the encoder and the `hidden` layers; 0 freezes them."""
    lstm_lr_scale: NonNegative = 1.0
    """And for the LSTM."""
    policy_lr_scale: NonNegative = 1.0
    """And for the policy's head, with its torso unless that is shared."""
    value_lr_scale: NonNegative = 1.0
    """And likewise for the value's head, or Q's."""
    final_lr_share: Fraction = 1.0
    """The rate falls in a straight line to this share of `lr` at the run's end."""
    eps: Positive = 1.5e-4
    """Added to the denominator of the step."""
    weight_decay: NonNegative = 0.0
    """Each step shrinks the weights by this share of the learning rate, as in AdamW."""
    max_grad_norm: NonNegative = 0.0
    """Gradients are clipped to this global norm; 0 is off."""
    rmsprop_decay: Annotated[float, Field(ge=0, lt=1)] = 0.95
    """Of RMSProp's moving averages."""
    rmsprop_centred: Annotated[bool, FIXED] = True
    """RMSProp divides by the gradient's deviation, not by its root mean square."""


class Optimiser:
    """Its settings always come from the config, so that a change on resume takes effect.

    It calls torch's functional optimisers: their classes load the compiler, which takes seconds.
    """

    def __init__(self, network: nn.Module, settings: OptimiserSettings) -> None:
        self._settings = settings
        self._parameters = dict(network.named_parameters())
        self._by_scale: dict[float, list[str]] = {}
        for name in self._parameters:
            parts = network.parts_holding(name) if isinstance(network, Network | Critics) else ()
            scale = math.prod(getattr(settings, f"{part}_lr_scale") for part in parts)
            self._by_scale.setdefault(scale, []).append(name)
        is_fused = settings.kind == "adam"
        self._state = {
            name: {key: torch.zeros_like(parameter) for key in _MOMENTS[settings.kind]}
            | {"step": torch.zeros((), device=parameter.device if is_fused else "cpu")}
            for name, parameter in self._parameters.items()
        }

    def step(self, loss: Tensor, progress: Progress) -> Tensor:
        """Descend on a scalar loss. Returns the gradient's norm before clipping.

        If the loss or the gradient overflows, the weights stay as they are and the norm is NaN.
        That is decided on the device, so a GPU never waits for the host.
        """
        settings = self._settings
        # The loss may have passed through another network, whose weights then get no gradient.
        loss.backward(inputs=[one for one in self._parameters.values() if one.requires_grad])
        gradients = {name: p.grad for name, p in self._parameters.items() if p.grad is not None}
        with torch.no_grad():
            norm = nn.utils.get_total_norm(gradients.values(), foreach=True)
            is_sound = loss.isfinite() & (norm < _LARGEST_NORM)
            limit = settings.max_grad_norm
            excess = ((norm + 1e-6) / limit).clamp(min=1) if limit else None
            share = 1 - (1 - settings.final_lr_share) * progress.fraction
            for scale, names in self._by_scale.items():
                if part := {name: gradients[name] for name in names if name in gradients}:
                    self._descend(part, settings.lr * share * scale, excess, is_sound)
            for parameter in self._parameters.values():
                parameter.grad = None
            return torch.where(is_sound, norm, torch.nan)

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}:{key}": value
            for name, state in self._state.items()
            for key, value in state.items()
        }

    def load_state_dict(self, state: Tensors) -> None:
        own = self.state_dict()
        for name, saved in state.items():
            own[name].copy_(saved)

    def _descend(
        self, gradients: Tensors, lr: float, excess: Tensor | None, is_sound: Tensor
    ) -> None:
        """The gradients are divided by `excess`; Adam does that within its one pass."""
        kind, eps = self._settings.kind, self._settings.eps
        parameters: list[Tensor] = [self._parameters[name] for name in gradients]
        means, squares, steps = (
            [self._state[name][key] for name in gradients] for key in (*_MOMENTS[kind], "step")
        )
        if parameters[0].is_cpu and int(steps[0]) % _TIDY_EVERY == 0:
            _avoid_subnormals(means, squares)
        if kind == "adam":
            adam(
                *(parameters, list(gradients.values()), means, squares, [], steps),
                fused=True,
                grad_scale=excess,
                found_inf=(~is_sound).float(),
                amsgrad=False,
                beta1=0.9,
                beta2=0.999,
                lr=lr,
                weight_decay=self._settings.weight_decay,
                decoupled_weight_decay=True,
                eps=eps,
                maximize=False,
            )
        else:
            sound = [torch.where(is_sound, gradient, 0) for gradient in gradients.values()]
            if excess is not None:
                torch._foreach_div_(sound, excess.nan_to_num(1))
            if decay := self._settings.weight_decay:
                torch._foreach_mul_(parameters, 1 - lr * decay * is_sound)
            rmsprop(
                *(parameters, sound, squares, means, [], steps),
                lr=lr,
                alpha=self._settings.rmsprop_decay,
                eps=eps,
                weight_decay=0,
                momentum=0,
                centered=self._settings.rmsprop_centred,
            )


def _avoid_subnormals(means: list[Tensor], squares: list[Tensor]) -> None:
    """A dead unit's moments would decay into subnormal floats, where rounding holds them for good.

    Some CPUs take many times as long over those. Their flush-to-zero mode is no remedy: it is set
    for each thread, and would change the arithmetic of a user's own code.
    """
    for mean, square in zip(means, squares, strict=True):
        mean.masked_fill_(mean.abs() < _NEGLIGIBLE, 0)
        square.clamp_(min=_NEGLIGIBLE)  # At 0, centred RMSProp's variance could be negative.

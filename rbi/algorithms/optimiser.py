"""A gradient step, and the optimiser's state as named tensors."""

from typing import Annotated, Literal

import torch
from torch import Tensor, nn

from rbi.interfaces import Progress, Tree
from rbi.settings import FIXED, Fraction, NonNegative, Positive, settings


@settings
class OptimiserSettings:
    """The gradient step."""

    kind: Annotated[Literal["adam", "rmsprop"], FIXED] = "adam"
    """"rmsprop" is the centred kind, with a decay of 0.95."""
    lr: Positive = 6.25e-5
    """The learning rate at the start."""
    final_lr_share: Fraction = 1.0
    """The rate falls in a straight line to this share of `lr` at the run's end."""
    eps: Positive = 1.5e-4
    """Added to the denominator of the step."""
    max_grad_norm: NonNegative = 0.0
    """Gradients are clipped to this global norm; 0 is off."""


class Optimiser:
    """Its settings always come from the config, so that a change on resume takes effect."""

    def __init__(self, network: nn.Module, settings: OptimiserSettings) -> None:
        self._settings = settings
        self._parameters = dict(network.named_parameters())
        parameters = list(self._parameters.values())
        self._inner: torch.optim.Optimizer = (
            torch.optim.Adam(parameters, settings.lr, eps=settings.eps, fused=True)
            if settings.kind == "adam"
            else torch.optim.RMSprop(parameters, settings.lr, 0.95, settings.eps, centered=True)
        )

    def step(self, loss: Tensor, progress: Progress) -> Tensor:
        """Descend on a scalar loss. Returns the gradient's norm before clipping.

        A gradient that is not finite leaves the weights as they are.
        """
        settings, parameters = self._settings, self._parameters.values()
        self._inner.zero_grad()
        loss.backward()
        norm = nn.utils.get_total_norm([p.grad for p in parameters if p.grad is not None])
        if not norm.isfinite():
            return norm
        if settings.max_grad_norm:
            nn.utils.clip_grads_with_norm_(parameters, settings.max_grad_norm, norm)
        share = 1 - (1 - settings.final_lr_share) * progress.fraction
        self._inner.param_groups[0]["lr"] = settings.lr * share
        self._inner.step()
        return norm

    def state_dict(self) -> dict[str, Tensor]:
        return {
            f"{name}:{key}": value
            for name, parameter in self._parameters.items()
            for key, value in self._inner.state.get(parameter, {}).items()
        }

    def load_state_dict(self, state: Tree) -> None:
        for full_name, saved in state.items():
            name, _, key = full_name.rpartition(":")
            parameter = self._parameters[name]
            if key == "step":
                value = saved.to(parameter.device if self._settings.kind == "adam" else "cpu")
            else:
                # The fused kernel takes each moment to have its parameter's memory layout.
                value = torch.empty_like(parameter).copy_(saved)
            self._inner.state[parameter][key] = value.clone()

"""The update rules behind `Optimiser`, each for a group of parameters with one learning rate.

Adam and RMSProp call torch's functional forms. Those skip an overflowing step on the device, so a
GPU never waits for the host, and they avoid the seconds that torch.optim's classes take to load.
"""

from __future__ import annotations

import inspect
import math
from collections.abc import Iterable, Mapping, Set
from typing import TYPE_CHECKING, Any

import torch
from torch import Tensor
from torch.optim.adam import adam
from torch.optim.rmsprop import rmsprop

from rbi.errors import did_you_mean
from rbi.interfaces import Tensors
from rbi.networks.capture import cannot_capture, is_capturing

if TYPE_CHECKING:
    from rbi.algorithms.common.optimiser import OptimiserSettings

_NEGLIGIBLE = 1e-30
_FLUSH_EVERY = 32
_UNSUPPORTED = ("Optimizer", "LBFGS", "SparseAdam", "Muon")
"""The base class, and those that need a closure, sparse gradients, or only matrices."""


class Adam:
    """Fused Adam with decoupled weight decay. The other backends have the same interface."""

    _moments = ("exp_avg", "exp_avg_sq")

    def __init__(self, parameters: Tensors, settings: OptimiserSettings) -> None:
        self._parameters, self._settings = parameters, settings
        self.state = {
            name: {key: torch.zeros_like(parameter) for key in self._moments}
            | {"step": torch.zeros((), device=parameter.device)}
            for name, parameter in parameters.items()
        }
        """The tensors of each parameter, by its name and theirs."""

    def step(self, lr: float, clip_divisor: Tensor | None, is_finite: Tensor) -> None:
        """Apply the parameters' gradients, divided by `clip_divisor`, if they are finite."""
        gradients = {name: p.grad for name, p in self._parameters.items() if p.grad is not None}
        if not gradients:
            return
        parameters = [self._parameters[name] for name in gradients]
        means, squares, steps = (
            [self.state[name][key] for name in gradients] for key in (*self._moments, "step")
        )
        # Compiled, flushing is fused with the step and costs nothing.
        if parameters[0].is_cpu and (is_capturing() or int(steps[0]) % _FLUSH_EVERY == 0):
            _flush_subnormals(means, squares)
        tensors = (parameters, list(gradients.values()), means, squares, steps)
        self._apply(tensors, lr, clip_divisor, is_finite)

    def forget(self, names: Set[str]) -> None:
        """Return the state of the named parameters to what it was at the start."""
        for name in self.state.keys() & names:
            for value in self.state[name].values():
                value.zero_()

    def state_dict(self) -> dict[str, Tensor]:
        return _flattened(self.state)

    def load_state_dict(self, state: Tensors) -> None:
        """Take this group's part of a saved `state`."""
        for key, value in self.state_dict().items():
            if key in state:
                value.copy_(state[key])

    def _apply(
        self,
        tensors: tuple[list[Tensor], ...],
        lr: float,
        clip_divisor: Tensor | None,
        is_finite: Tensor,
    ) -> None:
        parameters, gradients, means, squares, steps = tensors
        if is_capturing() and parameters[0].is_cpu:
            for one in zip(*tensors, strict=True):
                self._apply_plainly(one, lr, clip_divisor, is_finite)
            return
        adam(
            *(parameters, gradients, means, squares, [], steps),
            fused=True,
            grad_scale=clip_divisor,
            found_inf=(~is_finite).float(),
            amsgrad=False,
            beta1=self._settings.betas[0],
            beta2=self._settings.betas[1],
            lr=lr,
            weight_decay=self._settings.weight_decay,
            decoupled_weight_decay=True,
            eps=self._settings.eps,
            maximize=False,
        )

    def _apply_plainly(
        self, tensors: tuple[Tensor, ...], lr: float, clip_divisor: Tensor | None, is_finite: Tensor
    ) -> None:
        """Step one parameter in plain operations, which a compiler fuses with their neighbours."""
        parameter, gradient, mean, square, step = tensors
        (beta1, beta2), count = self._settings.betas, step + 1
        gradient = gradient if clip_divisor is None else gradient / clip_divisor
        new_mean = beta1 * mean + (1 - beta1) * gradient
        new_square = beta2 * square + (1 - beta2) * gradient.square()
        size, scale = (_bias_correction(beta, count) for beta in (beta1, beta2))
        change = lr * size * new_mean / ((new_square * scale).sqrt() + self._settings.eps)
        moved = parameter * (1 - lr * self._settings.weight_decay) - change
        for old, new in (parameter, moved), (mean, new_mean), (square, new_square), (step, count):
            old.copy_(torch.where(is_finite, new, old))


class RmsProp(Adam):
    """RMSProp without momentum. An overflowing gradient is replaced by zeros."""

    _moments = ("grad_avg", "square_avg")

    def _apply(
        self,
        tensors: tuple[list[Tensor], ...],
        lr: float,
        clip_divisor: Tensor | None,
        is_finite: Tensor,
    ) -> None:
        parameters, gradients, means, squares, steps = tensors
        gradients = [torch.where(is_finite, gradient, 0) for gradient in gradients]
        if clip_divisor is not None:
            torch._foreach_div_(gradients, clip_divisor.nan_to_num(1))
        if decay := self._settings.weight_decay:
            torch._foreach_mul_(parameters, 1 - lr * decay * is_finite)
        # Torch's function takes the rate as a number only, so a recorded step scales it afterwards.
        moved = [torch.zeros_like(one) for one in parameters] if is_capturing() else parameters
        rmsprop(
            *(moved, gradients, squares, means, [], steps),
            lr=1.0 if is_capturing() else lr,
            alpha=self._settings.rmsprop_decay,
            eps=self._settings.eps,
            weight_decay=0,
            momentum=0,
            centered=self._settings.rmsprop_centred,
        )
        if is_capturing():
            torch._foreach_add_(parameters, [lr * change for change in moved])


class TorchOptimiserState:
    """The state of a torch optimiser as a flat dict. `parameters` names its own, in their order."""

    def __init__(self, optimiser: Any, parameters: Tensors) -> None:
        self._optimiser, self.parameters = optimiser, parameters

    def forget(self, names: Set[str]) -> None:
        for name in self.parameters.keys() & names:
            self._optimiser.state.pop(self.parameters[name], None)

    def state_dict(self) -> dict[str, Tensor]:
        by_parameter = self._optimiser.state
        return _flattened(
            {name: by_parameter.get(one, {}) for name, one in self.parameters.items()}
        )

    def load_state_dict(self, state: Tensors) -> None:
        number_of = {name: number for number, name in enumerate(self.parameters)}
        numbered: dict[int, dict[str, Tensor]] = {}
        for full_name, value in state.items():
            name, _, key = full_name.rpartition(":")
            if name in number_of:
                numbered.setdefault(number_of[name], {})[key] = value.clone()
        self._optimiser.load_state_dict(self._optimiser.state_dict() | {"state": numbered})


class TorchOptimiser(TorchOptimiserState):
    """Any class of torch.optim. On a GPU, the host waits for each gradient to be checked."""

    def __init__(self, parameters: Tensors, settings: OptimiserSettings) -> None:
        super().__init__(torch_optimiser(parameters.values(), settings), parameters)
        self._weight_decay = settings.weight_decay

    def step(self, lr: float, clip_divisor: Tensor | None, is_finite: Tensor) -> None:
        cannot_capture('its optimiser is not "adam" or "rmsprop"')
        if not is_finite:
            return
        for parameter in self.parameters.values():
            if parameter.grad is not None:
                parameter.grad /= 1 if clip_divisor is None else clip_divisor
                parameter *= 1 - lr * self._weight_decay
        self._optimiser.param_groups[0]["lr"] = float(lr)
        self._optimiser.step()


BUILT_IN: dict[str, Any] = {"adam": Adam, "rmsprop": RmsProp}


def torch_optimiser(parameters: Iterable[Tensor], settings: OptimiserSettings) -> Any:
    """Build the class of torch.optim that the settings name, or raise a ValueError."""
    kind = settings.kind
    names = [one for one in torch.optim.__all__ if one[0].isupper() and one not in _UNSUPPORTED]
    if kind not in names:
        raise ValueError(
            f"optimiser.kind can't be {kind!r}.{did_you_mean(kind, names)} Use adam, rmsprop, or "
            f"one of torch.optim's {', '.join(names)}"
        )
    cls = getattr(torch.optim, kind)
    # The config's values go to a class that has such an argument, of the same type.
    offered = {"eps": settings.eps, "betas": settings.betas, "weight_decay": 0.0}
    arguments = {
        name: offered[name]
        for name, one in inspect.signature(cls).parameters.items()
        if name in offered and isinstance(one.default, type(offered[name]))
    }
    try:
        return cls(parameters, lr=settings.lr, **arguments | settings.kwargs)
    except (TypeError, ValueError) as error:
        raise ValueError(f"torch.optim.{kind} refuses its arguments: {error}") from error


def _bias_correction(beta: float, count: Tensor) -> Tensor:
    """Return 1 / (1 - beta**count). In float32, that difference would keep only four digits."""
    # The compiler computes an exponential once, but a power again for each weight.
    decayed = (count.double() * (math.log(beta) if beta else -math.inf)).exp()
    return (1 / (1 - decayed)).float()


def _flattened(by_parameter: Mapping[str, Tensors]) -> dict[str, Tensor]:
    return {f"{name}:{k}": v for name, state in by_parameter.items() for k, v in state.items()}


def _flush_subnormals(means: list[Tensor], squares: list[Tensor]) -> None:
    """Keep the moments of dead units from decaying into subnormal floats, and staying there.

    Some CPUs take many times as long over those. Their flush-to-zero mode is no remedy: it is set
    for each thread, and would change the arithmetic of a user's own code.
    """
    for mean, square in zip(means, squares, strict=True):
        mean.masked_fill_(mean.abs() < _NEGLIGIBLE, 0)
        square.clamp_(min=_NEGLIGIBLE)  # At 0, centred RMSProp's variance could be negative.

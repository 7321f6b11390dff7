"""Finds the state in a user's objects, saves it, and warns of the state that can't be saved."""

import logging
import pickle
import zlib
from collections.abc import Iterator, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.optimiser_backends import TorchOptimiserState
from rbi.algorithms.common.state import Stateful, load_part
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.interfaces import Tensors

_NOT_STATE = {*vars(nn.Module()), "settings"}
_log = logging.getLogger(__name__)


class OwnState:
    """The modules, parameters, buffers and optimisers that some objects hold as attributes."""

    def __init__(self, owners: Mapping[str, object], device: torch.device | None = None) -> None:
        self._owners = owners
        self._modules = nn.ModuleDict(
            {name: one for name, one in owners.items() if isinstance(one, nn.Module)}
        ).to(device)
        self._parts: dict[str, Stateful] = {}
        self._digests: dict[str, int] = {}
        self._warned: set[str] = set()
        self._is_checked = False
        registered = {*self._modules.modules(), *self._modules.parameters()}
        for name, label, value in self._attributes():
            if part := _stateful(value):
                self._parts[name] = part.to(device) if isinstance(part, nn.Module) else part
            elif not _held_modules(value) <= registered:
                self._warn(label, "is a plain container of modules", "nn.ModuleList or ModuleDict")
            self._digests[name] = _digest(value)
        self._built = set(self._modules.state_dict())

    def parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters to train, but for those that an object's own optimiser has."""
        optimisers = [one for one in self._parts.values() if isinstance(one, TorchOptimiserState)]
        taken = {parameter for one in optimisers for parameter in one.parameters.values()}
        named = self._modules.named_parameters()
        return {name: one for name, one in named if one.requires_grad and one not in taken}

    def after_update(self) -> None:
        """Look for unsaved state after the first update, so that the warning comes early."""
        if not self._is_checked:
            self._is_checked = True
            self._warn_of_unsaved()

    def state_dict(self) -> dict[str, Tensor]:
        self._warn_of_unsaved()
        modules = {k: v for k, v in self._modules.state_dict().items() if k in self._built}
        return modules | with_prefixes(**{k: v.state_dict() for k, v in self._parts.items()})

    def load_state_dict(self, state: Tensors) -> None:
        prefixes = tuple(f"{name}." for name in self._parts)
        load_part(self._modules, {k: v for k, v in state.items() if not k.startswith(prefixes)})
        for name, part in self._parts.items():
            load_part(part, strip_prefix(state, name), name)

    def _attributes(self) -> Iterator[tuple[str, str, Any]]:
        """Yield each plain attribute: its name in a checkpoint and in a message, and its value."""
        for prefix, owner in self._owners.items():
            for name, value in vars(owner).items():
                if name not in _NOT_STATE and value is not self:
                    yield f"{prefix}.{name}", f"{type(owner).__name__}.{name}", value

    def _warn_of_unsaved(self) -> None:
        for name, label, value in self._attributes():
            if name not in self._parts and self._digests.get(name, 0) != _digest(value):
                self._warn(label, "changes during training", "a buffer, with register_buffer")
        for name in self._modules.state_dict().keys() - self._built:
            self._warn(name, "was created during training", "`__init__` or `build_modules`")

    def _warn(self, label: str, problem: str, remedy: str) -> None:
        if label not in self._warned:
            self._warned.add(label)
            message = "%s %s, so it can't be saved, and a resume starts it afresh. Use %s."
            _log.warning(message, label, problem, remedy)


def _stateful(value: object) -> Stateful | None:
    """Return what saves an attribute, if rbi knows how to."""
    if isinstance(value, TargetNetwork):
        return value.network
    if isinstance(value, torch.optim.Optimizer):
        parameters = [one for group in value.param_groups for one in group["params"]]
        return TorchOptimiserState(value, {str(i): one for i, one in enumerate(parameters)})
    return value if isinstance(value, nn.Module | Optimiser) else None


def _held_modules(value: Any) -> set[nn.Module | nn.Parameter]:
    """Return the modules and parameters in a plain list, tuple or dict."""
    items = list(value.values()) if isinstance(value, dict) else value
    items = items if isinstance(items, list | tuple) else ()
    return {one for one in items if isinstance(one, nn.Module | nn.Parameter)}


def _digest(value: object) -> int:
    """Return a number that changes when the value does, or when it is replaced if it is opaque."""
    if isinstance(value, Tensor):  # A tensor's pickle holds its address.
        value = value.detach().cpu().tolist()
    try:
        is_checked_elsewhere = callable(value) or _stateful(value) or _held_modules(value)
        return 0 if is_checked_elsewhere else zlib.crc32(pickle.dumps(value))
    except (pickle.PicklingError, TypeError, AttributeError):
        return id(value)

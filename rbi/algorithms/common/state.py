"""Loading saved state into code that may have gained or lost a module since."""

import logging
from collections.abc import Iterable
from typing import Any, Protocol

from torch import nn

from rbi.errors import RbiError
from rbi.interfaces import Tensors

_log = logging.getLogger(__name__)


class Stateful(Protocol):
    """Anything with a state dict of tensors, such as a module, an optimiser or a trainer."""

    def state_dict(self) -> Tensors: ...

    def load_state_dict(self, state: Any, /) -> object: ...


def load_part(part: Stateful, state: Tensors, name: str = "") -> None:
    """Load one part of a checkpoint, which is saved under `name`."""
    if isinstance(part, nn.Module):
        load_module(part, state, name)
    else:
        part.load_state_dict(state)


def load_module(module: nn.Module, state: Tensors, name: str = "") -> None:
    """Load a module's state. What `state` lacks stays as it is, with a warning that names it."""
    present, prefix = module.state_dict(), f"{name}." * bool(name)
    for key in present.keys() & state.keys():
        if present[key].shape != state[key].shape:
            raise RbiError(
                f"{prefix}{key} was saved with shape {list(state[key].shape)}, and now has "
                f"{list(present[key].shape)}. Undo that change, or give the module another name "
                "to start it afresh."
            )
    if missing := present.keys() - state.keys():
        _log.warning("The saved state lacks %s, which starts afresh.", _modules(missing, prefix))
    if unused := state.keys() - present.keys():
        _log.warning("The saved %s is no longer in the code.", _modules(unused, prefix))
    module.load_state_dict(state, strict=False)


def _modules(keys: Iterable[str], prefix: str) -> str:
    """List the modules that hold these tensors."""
    names = {key.removesuffix(".weight").removesuffix(".bias") for key in keys}
    return ", ".join(prefix + name for name in sorted(names))

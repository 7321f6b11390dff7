"""Algorithms of the user's own: their base class, and the checks on what they return."""

import dataclasses
import typing
from collections.abc import Mapping
from functools import partial
from typing import Annotated, Any, ClassVar

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rbi.errors import RbiError
from rbi.interfaces import HIDDEN_STATE, MASK, Tensors
from rbi.networks.heads import Head
from rbi.networks.network import SHARED, HeadFactory
from rbi.settings import SCHEDULED, Table, settings


class Algorithm:
    """Subclass this, and train it as `file.py:Name`. docs/how-to/own-algorithm.md has examples.

    Settings of its own go in a nested class `Settings`, as annotated names with defaults.
    Its methods run in several processes, so they keep no state.
    """

    base: ClassVar[str] = "dqn"
    """The algorithm whose experience, network, settings and presets it starts from."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Values by dotted config key, on top of each of those presets."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        """Its own and the base's, such as `self.settings.discount`."""

    def heads(self, actions: int) -> Mapping[str, int]:
        """Further outputs of the network: their names, and how many numbers each gives."""
        return {}

    def policy(self, outputs: Tensors, chances: Tensor, explores: bool) -> Tensor:
        """Each action's chance [E, A]. `chances` are the base's; `explores` is true in actors."""
        return chances

    def loss(self, steps: Any) -> Tensor | Tensors:
        """The loss of each step, shaped like `steps.loss`, which is the base's.

        It may be a dict with that as "loss", maybe a "priority", and other values to log.
        """
        return steps.loss


def settings_class(own: type[Algorithm], base: type) -> type:
    """The base's settings, and those that `own` and its parents add."""
    nested = [vars(parent)["Settings"] for parent in own.__mro__ if "Settings" in vars(parent)]
    if not nested:
        return base
    joined = type("Settings", tuple(dict.fromkeys(nested)), {})
    hints = typing.get_type_hints(joined, include_extras=True)
    taken = {field.name for field in dataclasses.fields(base)}
    for name in sorted({*hints, *dir(joined)} - set(dir(type("", (), {})))):
        where = f"{own.__name__}.Settings.{name}"
        if name in taken:
            raise RbiError(f"{where} is a setting of {own.base}. Rename it, or use `defaults`.")
        if not name.startswith("_") and not (name in hints and _is_default(joined, name)):
            raise RbiError(
                f"{where} needs a type, and a number, text, switch or tuple as its default. "
                f"Write it like `{name}: float = 0.5`."
            )
    hints = {name: Annotated[float, SCHEDULED] if h is float else h for name, h in hints.items()}
    return settings(type("Settings", (joined, base), {"__annotations__": hints}))


def with_own_heads(
    own: Algorithm | None, heads: dict[str, HeadFactory], actions: int
) -> dict[str, HeadFactory]:
    added = own.heads(actions) if own else {}
    for name, size in added.items():
        is_free = name not in (*heads, SHARED, HIDDEN_STATE, MASK, *dir(nn.ModuleDict()))
        if not (is_free and str(name).isidentifier() and isinstance(size, int) and size > 0):
            raise RbiError(
                f"{type(own).__name__}.heads can't add {name!r} of size {size!r}. Give a positive "
                f"size and another plain name; the base has {', '.join(heads)}."
            )
    return heads | {name: partial(Head, outputs=size) for name, size in added.items()}


def own_policy(own: Algorithm, outputs: Tensors, chances: Tensor, explores: bool) -> Tensor:
    """Whatever it returns, a forbidden action is never played."""
    pi = _shaped(own, "policy", own.policy(outputs, chances, explores), chances).float()
    if not ((pi >= 0).all() and ((pi.sum(dim=-1) - 1).abs() < 0.01).all()):
        raise RbiError(
            f"{type(own).__name__}.policy has to return chances that sum to 1. Take the softmax of "
            "logits. If they are NaN, lower optimiser.lr."
        )
    if MASK in outputs:
        pi = (pi + 1e-12) * outputs[MASK]
    return pi / pi.sum(dim=-1, keepdim=True)


def own_loss(own: Algorithm, steps: Any) -> tuple[Tensor, Tensor | None, dict[str, Tensor]]:
    """The loss of each step, its priority if it gives one, and metrics of each step."""
    found = own.loss(steps)
    found = dict(found) if isinstance(found, Mapping) else {"loss": found}
    loss = _shaped(own, "loss", found.pop("loss", None), steps.loss)
    if not loss.requires_grad:
        raise RbiError(
            f"{type(own).__name__}.loss has no gradient. Compute it from `steps.outputs`, outside "
            "torch.no_grad."
        )
    others = {name: _shaped(own, "loss", v, loss).detach().float() for name, v in found.items()}
    priority = others.pop("priority", None)
    return loss, priority, {f"own/{name}": values for name, values in others.items()}


def _shaped(own: Algorithm, method: str, found: object, like: Tensor) -> Tensor:
    if not isinstance(found, Tensor) or found.shape != like.shape:
        what = f"shape {list(found.shape)}" if torch.is_tensor(found) else type(found).__name__
        raise RbiError(
            f"{type(own).__name__}.{method} gave {what}, in place of a tensor of shape "
            f"{list(like.shape)}. Take no mean over the steps. See docs/how-to/own-algorithm.md."
        )
    return found


def _is_default(holder: type, name: str) -> bool:
    try:
        value = getattr(holder, name)
        TypeAdapter(Table).validate_python({name: value})
    except (AttributeError, ValueError):
        return False
    return not isinstance(value, list | dict)

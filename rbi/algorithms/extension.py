"""A user's own algorithm: its public base class, and how it is applied to a built-in one."""

import dataclasses
import functools
import typing
from collections.abc import Mapping
from typing import Annotated, Any, ClassVar

import torch
from pydantic import TypeAdapter
from torch import Tensor, nn

from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.errors import RbiError
from rbi.interfaces import HIDDEN_STATE, MASK, AlgorithmBuilder, Progress, Spaces, Tensors
from rbi.networks.heads import Head
from rbi.networks.network import SHARED, HeadFactory
from rbi.settings import SCHEDULED, Table, settings


class Algorithm:
    """The base class of your own algorithm. Subclass it, and train it as `file.py:Name`.

    Settings of its own go in a nested class `Settings`, as annotated names with defaults.
    Its methods run in several processes, so they keep no state.
    """

    base: ClassVar[str] = "dqn"
    """The built-in algorithm whose batches, network, settings and presets it starts from."""
    defaults: ClassVar[Mapping[str, Any]] = {}
    """Config values by dotted key, which go on top of each of those presets."""

    def __init__(self, settings: Any) -> None:
        self.settings = settings
        """Its own settings and the base's, such as `self.settings.discount`. A scheduled one has
        its present value."""

    def heads(self, actions: int) -> Mapping[str, int]:
        """Return the heads to add to the network: each one's name and number of outputs."""
        return {}

    def policy(self, outputs: Tensors, chances: Tensor, explores: bool) -> Tensor:
        """Return the probability [E, A] of each action in E environments.

        The arguments are passed by position, so an override may name them as it likes.

        Args:
            outputs: The network's outputs [E, ...], by head.
            chances: The base algorithm's probabilities [E, A].
            explores: True in actors, and false in evaluation.
        """
        return chances

    def loss(self, steps: Any) -> Tensor | Tensors:
        """Return the loss of each step, shaped like `steps.loss`, which is the base's.

        It may also be a dict with that as "loss", maybe a "priority", and other values to log.
        """
        return steps.loss


class Extension:
    """Calls the methods of a user's `Algorithm`, and checks what they return."""

    def __init__(self, subclass: type[Algorithm], settings: Any) -> None:
        self.name, self.base = subclass.__name__, subclass.base
        self._algorithm, self._settings = subclass(settings), settings

    def overrides(self, method: str) -> bool:
        """Return whether the user's class has its own version of this method."""
        return getattr(type(self._algorithm), method) is not getattr(Algorithm, method)

    def follow_schedules(self, progress: Progress) -> None:
        """Give the user's object the settings of this point of the run."""
        self._algorithm.settings = current_settings(self._settings, progress)

    def add_heads(self, heads: dict[str, HeadFactory], actions: int) -> dict[str, HeadFactory]:
        """Return the base's `heads` together with the user's."""
        added = self._algorithm.heads(actions)
        for name, size in added.items():
            is_free = name not in (*heads, SHARED, HIDDEN_STATE, MASK, *dir(nn.ModuleDict()))
            if not (is_free and str(name).isidentifier() and isinstance(size, int) and size > 0):
                raise RbiError(
                    f"{self.name}.heads can't add {name!r} of size {size!r}. Give a positive "
                    f"size and another plain name; the base has {', '.join(heads)}."
                )
        return heads | {name: functools.partial(Head, outputs=size) for name, size in added.items()}

    def policy(self, outputs: Tensors, probs: Tensor, explores: bool) -> Tensor:
        """Return the user's action probabilities [E, A], with forbidden actions at 0."""
        pi = self._algorithm.policy(outputs, probs, explores)
        pi = self._checked("policy", pi, probs).float()
        if not ((pi >= 0).all() and ((pi.sum(dim=-1) - 1).abs() < 0.01).all()):
            raise RbiError(
                f"{self.name}.policy has to return probabilities that sum to 1. Take the softmax "
                "of logits. If they are NaN, lower optimiser.lr."
            )
        if MASK in outputs:
            pi = (pi + 1e-12) * outputs[MASK]
        return pi / pi.sum(dim=-1, keepdim=True)

    def loss(self, steps: Any) -> tuple[Tensor, Tensor | None, dict[str, Tensor]]:
        """Return the user's loss, priority (if any) and metrics, each shaped like `steps.loss`."""
        result = self._algorithm.loss(steps)
        result = dict(result) if isinstance(result, Mapping) else {"loss": result}
        loss = self._checked("loss", result.pop("loss", None), steps.loss)
        if not loss.requires_grad:
            raise RbiError(
                f"{self.name}.loss has no gradient. Compute it from `steps.outputs`, outside "
                "torch.no_grad."
            )
        others = {key: self._checked("loss", v, loss).detach().float() for key, v in result.items()}
        priority = others.pop("priority", None)
        return loss, priority, {f"own/{name}": values for name, values in others.items()}

    def _checked(self, method: str, result: object, like: Tensor) -> Tensor:
        if not isinstance(result, Tensor) or result.shape != like.shape:
            got = (
                f"shape {list(result.shape)}" if torch.is_tensor(result) else type(result).__name__
            )
            raise RbiError(
                f"{self.name}.{method} returned {got}, but has to return a tensor of shape "
                f"{list(like.shape)}. Take no mean over the steps; see "
                "docs/how-to/own-algorithm.md."
            )
        return result


@functools.cache
def extended_spec(subclass: type[Algorithm], base: AlgorithmSpec) -> AlgorithmSpec:
    """Return the algorithm that a user's class makes of its base."""

    def build(settings: Any, spaces: Spaces, stack: int) -> AlgorithmBuilder:
        return base.build(settings, spaces, stack, Extension(subclass, settings))

    presets = {
        name: preset.override(subclass.defaults).for_envs(preset.envs, subclass.defaults)
        for name, preset in base.presets.items()
    }
    settings_type = _settings_class(subclass, base.settings)
    return dataclasses.replace(base, settings=settings_type, build=build, presets=presets)


def _settings_class(subclass: type[Algorithm], base: type) -> type:
    """Return a class with the base's settings, and those that `subclass` and its parents add."""
    nested = [vars(parent)["Settings"] for parent in subclass.__mro__ if "Settings" in vars(parent)]
    if not nested:
        return base
    joined = type("Settings", tuple(dict.fromkeys(nested)), {})
    hints = typing.get_type_hints(joined, include_extras=True)
    taken = {field.name for field in dataclasses.fields(base)}
    for name in sorted({*hints, *dir(joined)} - set(dir(type("", (), {})))):
        where = f"{subclass.__name__}.Settings.{name}"
        if name in taken:
            raise RbiError(
                f"{where} is a setting of {subclass.base}. Rename it, or use `defaults`."
            )
        if not name.startswith("_") and not (name in hints and _has_plain_default(joined, name)):
            raise RbiError(
                f"{where} needs a type, and a number, string, bool or tuple as its default. "
                f"Write it like `{name}: float = 0.5`."
            )
    hints = {name: Annotated[float, SCHEDULED] if h is float else h for name, h in hints.items()}
    return settings(type("Settings", (joined, base), {"__annotations__": hints}))


def _has_plain_default(holder: type, name: str) -> bool:
    """Return whether a class attribute is immutable, and can be stored in a config."""
    try:
        value = getattr(holder, name)
        TypeAdapter(Table).validate_python({name: value})
    except (AttributeError, ValueError):
        return False
    return not isinstance(value, list | dict)

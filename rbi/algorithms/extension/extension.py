"""The stack of `Algorithm` objects that changes one policy or one trainer."""

import functools
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Any

import torch
from torch import Tensor, nn

from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.extension.algorithm import Algorithm
from rbi.errors import RbiError
from rbi.interfaces import HIDDEN_STATE, MASK, BatchSpec, Progress, ValueHead
from rbi.networks.heads import Head
from rbi.networks.network import SHARED, HeadFactory, Network

ACTING_HOOKS = ("policy", "initial_state", "observe_step")


class Extension:
    """Holds an object of each class, the one nearest to the built-in algorithm first.

    With no classes it is false, and changes nothing.
    """

    def __init__(self, classes: Sequence[type[Algorithm]] = (), settings: Any = None) -> None:
        self.algorithms = {one.section or one.__name__: one(settings) for one in classes}
        self._settings, self._overriding = settings, functools.cache(self._find_overriding)
        self.progress = Progress()

    def __bool__(self) -> bool:
        return bool(self.algorithms)

    def overriding(self, *hooks: str) -> list[Algorithm]:
        """Return the objects that have their own version of any of these hooks."""
        return self._overriding(hooks)

    def refuse(self, hook: str, reason: str) -> None:
        """Raise RbiError if a class has this hook, which the base can't call for this `reason`."""
        if found := self.overriding(hook):
            raise RbiError(f"{name_of(found[0])} can't have a `{hook}`: {reason}")

    def follow_schedules(self, progress: Progress) -> None:
        """Give the objects the settings of this point of the run."""
        self.progress = progress
        if self.algorithms:
            settings = current_settings(self._settings, progress)
            for algorithm in self.algorithms.values():
                algorithm.settings = settings

    @property
    def future_steps(self) -> int:
        """How many steps ahead the hooks look. A reward may always depend on the next state."""
        wanted = [one.future_steps() for one in self.overriding("future_steps")]
        return max([1 if self.overriding("change_rewards") else 0, *wanted])

    @property
    def value_heads(self) -> dict[str, ValueHead]:
        return dict(self._added("value_heads"))

    def off_policy_batches(self, spec: BatchSpec) -> BatchSpec:
        """Return an off-policy base's batches, with the further steps that the hooks read."""
        for name, head in self.value_heads.items():
            if not head.episodic:
                raise RbiError(
                    f"The value head {name!r} can't go on into the next episode, since n-step "
                    "returns stop at its end. Make it episodic, or take an on-policy base."
                )
        if not self.future_steps:
            return spec
        return replace(spec, n_step=max(spec.n_step, self.future_steps - 1), all_observations=True)

    def add_heads(
        self, heads: Mapping[str, HeadFactory], actions: int, value_head: HeadFactory | None
    ) -> dict[str, HeadFactory]:
        """Return the base's `heads` and the classes' own, with a `value_head` for each of those."""
        heads = dict(heads)
        for name, size in self._added("heads", actions, taken=heads):
            if not (isinstance(size, int) and size > 0):
                raise RbiError(f"The head {name!r} can't have size {size!r}. Give 1 or more.")
            heads[name] = functools.partial(Head, outputs=size)
        for name, _ in self._added("value_heads", taken=[*heads, "reward"]):
            heads |= {name: value_head} if value_head else {}
        return heads

    def build_modules(self, network: Network) -> Network:
        """Let each object make its modules and change the new network. Return the network."""
        network.gives_features = bool(self)
        for algorithm in self.overriding("build_modules"):
            algorithm.build_modules(network)
        return network.to(network.hardware.device)

    def _find_overriding(self, hooks: tuple[str, ...]) -> list[Algorithm]:
        return [
            one
            for one in self.algorithms.values()
            if any(getattr(type(one), hook) is not getattr(Algorithm, hook) for hook in hooks)
        ]

    def _added(
        self, hook: str, *arguments: Any, taken: Sequence[str] | Mapping[str, Any] = ()
    ) -> Iterator[tuple[str, Any]]:
        """Yield the heads that a hook of each object returns, and refuse a name that is taken."""
        taken = [*taken]
        for algorithm in self.overriding(hook):
            for name, head in getattr(algorithm, hook)(*arguments).items():
                if name in (*taken, *_RESERVED) or not str(name).isidentifier():
                    raise RbiError(
                        f"{name_of(algorithm)}.{hook} can't add {name!r}. Give another plain name; "
                        f"there are already {', '.join(taken)}."
                    )
                taken.append(name)
                yield name, head


_RESERVED = (SHARED, HIDDEN_STATE, MASK, *dir(nn.ModuleDict()))


def name_of(algorithm: Algorithm) -> str:
    return type(algorithm).__name__


def checked(algorithm: Algorithm, hook: str, result: object, shape: torch.Size) -> Tensor:
    """Return a hook's result, or raise RbiError unless it is a tensor of this shape."""
    if not isinstance(result, Tensor) or result.shape != shape:
        got = f"shape {list(result.shape)}" if torch.is_tensor(result) else type(result).__name__
        raise RbiError(
            f"{name_of(algorithm)}.{hook} returned {got}, but has to return a tensor of shape "
            f"{list(shape)}. Take no mean over the steps; see docs/how-to/own-algorithm.md."
        )
    return result

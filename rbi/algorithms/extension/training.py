"""Calls the hooks with which an `Algorithm` changes an update."""

import logging
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from types import MappingProxyType
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor, nn

from rbi.algorithms.common.ema import TargetNetwork, WeightEMA
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shaped_rewards
from rbi.algorithms.common.settings import ReplayAgentSettings
from rbi.algorithms.common.tensor_dict import with_prefixes
from rbi.algorithms.common.transitions import n_step_returns
from rbi.algorithms.extension.algorithm import Algorithm
from rbi.algorithms.extension.extension import Extension, checked, name_of
from rbi.algorithms.extension.own_state import OwnState
from rbi.algorithms.extension.steps import (
    OWN,
    LossSteps,
    RewardSteps,
    UpdateContext,
    Windows,
    observations_of,
)
from rbi.errors import RbiError
from rbi.interfaces import Batch, Tensors
from rbi.networks.capture import cannot_capture, is_capturing
from rbi.networks.network import Network
from rbi.networks.scaled_head import ScaledHead
from rbi.ops.distributional import ValueDistribution
from rbi.ops.returns import NStep

_log = logging.getLogger(__name__)
_Steps = TypeVar("_Steps", bound=LossSteps)
_REWARD_HOOKS = ("change_rewards", "value_heads")


class Rewards(NamedTuple):
    """The rewards [T, B] to learn from."""

    main: Tensor
    by_value_head: Tensors
    metrics: Tensors


class Returns(NamedTuple):
    """The n-step returns of those rewards."""

    main: NStep
    by_value_head: Mapping[str, NStep]
    metrics: Tensors


class ChangedLoss(NamedTuple):
    """Each is shaped like the loss."""

    loss: Tensor
    priority: Tensor | None = None
    metrics: Tensors = MappingProxyType({})


@dataclass(frozen=True, kw_only=True)
class Trained:
    """What a trainer shows to the hooks."""

    network: Network
    target_network: Network | None = None
    critics: nn.Module | None = None
    target_critics: nn.Module | None = None
    copies: Sequence[TargetNetwork[Any] | WeightEMA] = ()
    optimisers: Sequence[Optimiser] = ()


class TrainingHooks:
    """A trainer's side of an `Extension`. Each method passes its result up the stack."""

    trained: Trained
    """Set by the trainer, once it has built its optimisers."""

    def __init__(self, build: Callable[[], tuple[Any, Extension]], device: torch.device) -> None:
        """`build` returns a newly initialised model, with the extension that has changed it."""
        self._build = build
        self.model, self.extension = build()
        self.own = OwnState(self.extension.algorithms, device)
        self._reach = self.extension.future_steps

    def changes(self, *hooks: str) -> bool:
        return bool(self.extension.overriding(*hooks))

    def own_parameters(self) -> dict[str, nn.Parameter]:
        """Return the parameters that the trainer's optimiser has to train besides the model's."""
        known = set(self.model.parameters())
        own = {name: one for name, one in self.own.parameters().items() if one not in known}
        return with_prefixes(**{OWN: own})

    def heads_to_scale(self, *networks: nn.Module) -> list[ScaledHead]:
        """Return the heads of `networks` whose scale has to follow the environment's rewards.

        There are none if a hook changes the rewards or the target, whose size is then unknown.
        """
        heads = [one for net in networks for one in net.modules() if isinstance(one, ScaledHead)]
        if heads and self.changes("change_rewards", "change_target"):
            _log.info("This method changes rewards or targets, so value.scale has no effect.")
            return []
        return heads

    def call(self, hook: str) -> None:
        """Call `before_update` or `after_update`."""
        for algorithm in self.extension.overriding(hook):
            with torch.no_grad():
                getattr(algorithm, hook)(UpdateContext(**self._context()))

    def outside_the_step(self, *hooks: str) -> None:
        """Keep a step eager if a hook runs outside it, and so could change what it reads."""
        for hook in ("before_update", "after_update", *hooks) if is_capturing() else ():
            for algorithm in self.extension.overriding(hook):
                cannot_capture(f"{name_of(algorithm)}.{hook} may change what it does")

    def inputs(
        self, raw: Tensors, shift: int, generator: torch.Generator | None = None
    ) -> dict[str, Tensor]:
        """Return the network's inputs for training, from raw observations [T, B, ...]."""
        inputs = self.trained.network.prepare(raw, shift, generator)
        for algorithm in self.extension.overriding("change_inputs"):
            for name, part in observations_of(inputs).items():
                changed = algorithm.change_inputs(part)
                inputs[name] = checked(algorithm, "change_inputs", changed, part.shape)
        return inputs

    def fields(self, batch: Batch, time: Tensor, window: Tensor, shift: int) -> dict[str, Any]:
        """Return the fields of `Steps`, for the steps of `batch` at these indices [L, B]."""
        prepare = partial(self.inputs, shift=shift)
        return self._context() | {"_windows": Windows(batch, time, window, prepare, self._reach)}

    def returns(self, batch: Batch, settings: ReplayAgentSettings, length: int) -> Returns:
        """Return the n-step returns [length, B] of the changed rewards, and of each value head."""
        if not self.changes(*_REWARD_HOOKS):
            return Returns(n_step_returns(batch, settings, length), {}, {})
        shaped, _ = shaped_rewards(batch, settings.reward)
        reward, by_head, metrics = self.rewards(batch, shaped, length + settings.n_step - 1)
        heads = {
            name: n_step_returns(batch, settings, length, by_head[name], head.discount)
            for name, head in self.extension.value_heads.items()
        }
        return Returns(n_step_returns(batch, settings, length, reward), heads, metrics)

    @torch.no_grad()
    def rewards(self, batch: Batch, reward: Tensor, count: int) -> Rewards:
        """Change the first `count` of a batch's shaped rewards [T, B], which are all that count."""
        if not self.changes(*_REWARD_HOOKS):
            return Rewards(reward, {}, {})
        windows = Windows(batch, *leading(reward, count), self.trained.network.prepare, self._reach)
        steps = RewardSteps(**self._context(), _windows=windows, reward=reward[:count])
        valid, by_head = steps.valid, {}
        metrics: dict[str, Tensor] = {}
        for algorithm in self.extension.overriding(*_REWARD_HOOKS):
            results = _results(algorithm, "change_rewards", steps, "reward", valid.shape)
            results = {name: torch.where(valid, v.float(), 0) for name, v in results.items()}
            steps = replace(steps, reward=results.pop("reward", steps.reward))
            for name in algorithm.value_heads():
                if name not in results:
                    raise RbiError(
                        f"{name_of(algorithm)} has a value head {name!r}, so its `change_rewards` "
                        "has to return a dict that holds its rewards under that name."
                    )
                by_head[name] = torch.cat([results[name], torch.zeros_like(reward[count:])])
            metrics |= _logged(algorithm, {k: v.sum() / valid.sum() for k, v in results.items()})
        return Rewards(torch.cat([steps.reward, reward[count:]]), by_head, metrics)

    def target(
        self, steps: _Steps, towards: Callable[[_Steps, ValueDistribution], _Steps]
    ) -> _Steps:
        """Return `steps` with the changed TD target. `towards` gives them another, and its loss."""
        for algorithm in self.extension.overriding("change_target"):
            with torch.no_grad():
                target = algorithm.change_target(steps)
            if not isinstance(target, ValueDistribution):
                target = checked(algorithm, "change_target", target, steps.valid.shape)
                target = ValueDistribution.uniform(target[..., None])
            checked(algorithm, "change_target", target.mean, steps.valid.shape)
            steps = towards(steps, ValueDistribution(*(part.detach() for part in target)))
        return steps

    def loss(self, steps: LossSteps, hook: str = "loss") -> ChangedLoss:
        """Return the changed loss, the last priority that was given, and the values to log."""
        priority = None
        metrics: dict[str, Tensor] = {}
        for algorithm in self.extension.overriding(hook):
            results = _results(algorithm, hook, steps, "loss", steps.loss.shape)
            loss = checked(algorithm, hook, results.pop("loss", None), steps.loss.shape)
            if not loss.requires_grad:
                raise RbiError(
                    f"{name_of(algorithm)}.{hook} has no gradient. Compute it from "
                    "`steps.outputs`, outside torch.no_grad."
                )
            steps = replace(steps, loss=loss)
            others = {name: values.detach().float() for name, values in results.items()}
            priority = others.pop("priority", priority)
            metrics |= _logged(algorithm, others)
        return ChangedLoss(steps.loss, priority, metrics)

    def _context(self) -> dict[str, Any]:
        names = ("network", "target_network", "critics", "target_critics")
        networks = {name: getattr(self.trained, name) for name in names}
        return networks | {"progress": self.extension.progress, "reset": self._reset}

    @torch.no_grad()
    def _reset(self, module: nn.Module, keep: float = 0.0) -> None:
        """Move a module's weights, and their copies, towards newly initialised ones."""
        present, new = _parameters(self.model, self.extension), _parameters(*self._build())
        chosen = set(module.parameters())
        if not chosen <= set(present.values()):
            raise RbiError("`reset` takes a part of the online network, or a module of your class.")
        fresh = {one: new[name].to(one.device) for name, one in present.items() if one in chosen}
        pairs = [pair for copies in self.trained.copies for pair in copies.pairs()]
        for parameter, values in [*zip(fresh, fresh, strict=True), *pairs]:
            if parameter in fresh:
                values.lerp_(fresh[parameter], 1 - keep)
        for optimiser in self.trained.optimisers if keep == 0 else ():
            optimiser.forget(chosen)


def leading(like: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """Return indices that select the first `count` steps of each window of `like` [T, B]."""
    time, window = (torch.arange(size, device=like.device) for size in (count, like.shape[1]))
    return time[:, None], window[None]


def _parameters(model: nn.Module, extension: Extension) -> dict[str, Tensor]:
    return dict(nn.ModuleList([model, *extension.algorithms.values()]).named_parameters())


def _results(
    algorithm: Algorithm, hook: str, steps: object, main: str, shape: torch.Size
) -> dict[str, Tensor]:
    """Call a hook that returns a tensor, `main`, or a dict. Check the shape of each result."""
    result = getattr(algorithm, hook)(steps)
    results = result if isinstance(result, Mapping) else {main: result}
    return {name: checked(algorithm, hook, values, shape) for name, values in results.items()}


def _logged(algorithm: Algorithm, values: Tensors) -> dict[str, Tensor]:
    return {f"{algorithm.section or OWN}/{name}": one for name, one in values.items()}

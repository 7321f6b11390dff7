"""Calls the hooks with which an `Algorithm` changes how a policy acts."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from rbi.algorithms.common.state import load_module
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.algorithms.extension.extension import ACTING_HOOKS, Extension, checked, name_of
from rbi.algorithms.extension.steps import OWN, ActingStep, observations_of
from rbi.errors import RbiError
from rbi.interfaces import MASK, Arrays, Progress, Tensors


class Observed(NamedTuple):
    """What `observe_step` has made of a step."""

    outputs: dict[str, Tensor]
    """The network's outputs, together with the environments' states."""
    state: Arrays
    stored: Arrays


def acting_modules(extension: Extension) -> nn.ModuleDict:
    """Return the objects whose weights the actors need."""
    acting = extension.overriding(*ACTING_HOOKS)
    return nn.ModuleDict({name: one for name, one in extension.algorithms.items() if one in acting})


class ActingHooks:
    """A policy's side of an `Extension`. The objects stay on the CPU, as the outputs they get."""

    def __init__(self, extension: Extension, explores: bool) -> None:
        self._extension, self._explores = extension, explores
        self._modules = acting_modules(extension).eval()
        self.keeps_state = bool(extension.overriding("initial_state", "observe_step"))

    def exported_modules(self) -> nn.Module:
        """Return the objects that act, or raise RbiError if they keep state."""
        for hook in ("initial_state", "observe_step"):
            self._extension.refuse(hook, "a policy that keeps such state can't be exported.")
        return self._modules

    def load(self, weights: Tensors, progress: Progress) -> Tensors:
        """Load the objects' part of the weights, and return the rest."""
        if not self._extension:
            return weights
        self._extension.follow_schedules(progress)
        load_module(self._modules, strip_prefix(weights, OWN))
        return {name: v for name, v in weights.items() if not name.startswith(f"{OWN}.")}

    def initial_state(self, count: int) -> Arrays:
        return _to_arrays(with_prefixes(**{OWN: self._initial_state(count)}))

    def observe_step(self, obs: Arrays, state: Arrays, outputs: Tensors) -> Observed:
        """Restart the state where an episode begins, and let each object update it."""
        if not self.keeps_state:
            return Observed(dict(outputs), {}, {})
        # Copies, since a hook may keep them while the frame stacks move on.
        given = {name: torch.tensor(values) for name, values in obs.items()}
        own = {name: torch.tensor(values) for name, values in strip_prefix(state, OWN).items()}
        first = given["first"]
        if first.any():
            for name, values in self._initial_state(int(first.sum())).items():
                own[name][first] = values.to(own[name].dtype)
        step = ActingStep(
            observations=observations_of(given),
            outputs=outputs,
            first=first,
            last_action=given["last_action"],
            last_reward=given["last_reward"],
            state=own,
            explores=self._explores,
            progress=self._extension.progress,
        )
        stored: dict[str, Tensor] = {}
        for algorithm in self._extension.overriding("observe_step"):
            stored |= _per_environment(algorithm.observe_step(step) or {}, len(first), algorithm)
            _per_environment(own, len(first), algorithm)
        if clash := own.keys() & outputs.keys():
            raise RbiError(f"The state {min(clash)!r} is named like a head. Rename one of them.")
        extras = {f"{OWN}/{name}": values for name, values in stored.items()}
        next_state = with_prefixes(**{OWN: own})
        return Observed({**outputs, **own}, _to_arrays(next_state), _to_arrays(extras))

    def probabilities(self, outputs: Tensors, probs: Tensor) -> Tensor:
        """Return a Q-learner's changed action probabilities [E, A], with forbidden ones at 0."""
        for algorithm in self._extension.overriding("policy"):
            pi = algorithm.policy(outputs, probs, self._explores)
            pi = checked(algorithm, "policy", pi, probs.shape).float()
            is_valid = (pi >= 0).all() & ((pi.sum(dim=-1) - 1).abs() < 0.01).all()
            if not torch.compiler.is_exporting() and not is_valid:
                raise RbiError(
                    f"{name_of(algorithm)}.policy has to return probabilities that sum to 1. Take "
                    "the softmax of logits. If they are NaN, lower optimiser.lr."
                )
            if MASK in outputs:
                pi = (pi + 1e-12) * outputs[MASK]
            probs = pi / pi.sum(dim=-1, keepdim=True)
        return probs

    def action(self, outputs: Tensors, action: Tensor) -> Tensor:
        """Return an actor-critic's changed actions [E, A], clipped to [-1, 1]."""
        for algorithm in self._extension.overriding("policy"):
            changed = algorithm.policy(outputs, action, self._explores)
            action = checked(algorithm, "policy", changed, action.shape).float().clamp(-1, 1)
        return action

    def _initial_state(self, count: int) -> dict[str, Tensor]:
        state: dict[str, Tensor] = {}
        for algorithm in self._extension.overriding("initial_state"):
            state |= _per_environment(algorithm.initial_state(count), count, algorithm)
        return state


def _per_environment(values: Tensors, count: int, algorithm: nn.Module) -> dict[str, Tensor]:
    """Return `values`, or raise RbiError unless each is a tensor [count, ...]."""
    for name, one in values.items():
        if not (isinstance(one, Tensor) and one.shape[:1] == (count,)):
            raise RbiError(
                f"{type(algorithm).__name__}'s {name!r} has to be a tensor with one row for each "
                f"of the {count} environments."
            )
    return dict(values)


def _to_arrays(tensors: Tensors) -> Arrays:
    return {name: np.array(values.detach().numpy()) for name, values in tensors.items()}

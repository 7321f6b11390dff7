"""Joint actions: each combination of an action's parts, for heads with an output per action."""

import math
from collections.abc import Callable
from typing import TypeVar

import numpy as np
import torch
from torch import Tensor

from rbi.interfaces import ActionSpec, Array

MAX_JOINT_ACTIONS = 1024
"""The most combinations that such a head is built for. Each one has to be tried, and learnt."""
_Actions = TypeVar("_Actions", Array, Tensor)


class JointActions:
    """Numbers the combinations of an action's parts from 0, with the last part changing fastest.

    Actions and masks are stored by part, whichever algorithm acts. A Discrete action is its index.
    """

    def __init__(self, spec: ActionSpec) -> None:
        self._parts = parts = spec.parts
        self.count = math.prod(parts) if parts else spec.size
        self._strides = [math.prod(parts[part + 1 :]) for part in range(len(parts))]

    def index(self, action: _Actions) -> _Actions:
        """Return the indices [...] of stored actions [..., parts]."""
        if not self._parts:
            return action
        index = action[..., 0]
        for part, size in enumerate(self._parts[1:], start=1):
            index = index * size + action[..., part]
        return index

    def action(self, index: _Actions) -> _Actions:
        """Return the actions [E, parts] that have these indices [E]."""
        if not self._parts:
            return index
        if isinstance(index, Tensor):
            pairs = zip(self._strides, self._parts, strict=True)
            return torch.stack([index // stride % size for stride, size in pairs], dim=-1)
        return (index[:, None] // self._strides % self._parts).astype(np.int32)

    def mask(self, allowed: Tensor) -> Tensor:
        """Turn a mask [..., sum(parts)] into one [..., count] that allows what all parts allow."""
        return self._combined(allowed, torch.logical_and)

    def product(self, probabilities: Tensor) -> Tensor:
        """Turn independent parts' probabilities [..., sum(parts)] into joint ones [..., count]."""
        return self._combined(probabilities, torch.mul)

    def _combined(self, values: Tensor, combine: Callable[[Tensor, Tensor], Tensor]) -> Tensor:
        if not self._parts:
            return values
        joint, *others = values.split(self._parts, dim=-1)
        for part in others:
            joint = combine(joint[..., :, None], part[..., None, :]).flatten(-2)
        return joint

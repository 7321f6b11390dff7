"""On-policy steps with their advantages, and their division into minibatches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor

from rbi.interfaces import Tensors


@dataclass(frozen=True, kw_only=True)
class Rollout:
    """What a policy-gradient loss needs of each step. Every tensor is [T, B, ...]."""

    inputs: Tensors
    action: Tensor
    valid: Tensor
    old_log_prob: Tensor
    """Of the action, under the policy that took it."""
    old_value: Tensor
    """From the weights at the start of the update, as are the next two."""
    advantage: Tensor
    value_target: Tensor
    hidden_state: Tensor | None = None
    """[B, ...], at the first step."""
    head_targets: Tensors = field(default_factory=dict)
    """The value targets of any further value heads."""
    index: Tensors = field(default_factory=dict)
    """If a user's loss needs them, each step's `time` and `window` in the batch."""

    def minibatches(self, epochs: int, count: int) -> Iterator["Rollout"]:
        """Yield `count` shuffled minibatches for each epoch.

        They are the valid steps as [1, N, ...], or with an LSTM, whole rollouts [T, N, ...].
        """
        state = self.hidden_state
        indices = self.valid.nonzero() if state is None else self.valid.any(dim=0).nonzero()
        for _ in range(epochs):
            shuffled = indices[torch.randperm(len(indices))]
            for index in shuffled.tensor_split(min(count, len(indices))):
                yield (
                    self._steps(*index.T) if state is None else self._sequences(index[:, 0], state)
                )

    def _steps(self, time: Tensor, env: Tensor) -> "Rollout":
        return self._map(lambda values: values[time, env][None], None)

    def _sequences(self, env: Tensor, hidden_state: Tensor) -> "Rollout":
        return self._map(lambda values: values[:, env], hidden_state[env])

    def _map(self, select: Callable[[Tensor], Tensor], hidden_state: Tensor | None) -> "Rollout":
        per_step: dict[str, Any] = {
            name: select(v) if isinstance(v, Tensor) else {k: select(x) for k, x in v.items()}
            for name, v in vars(self).items()
            if name != "hidden_state"
        }
        return Rollout(hidden_state=hidden_state, **per_step)

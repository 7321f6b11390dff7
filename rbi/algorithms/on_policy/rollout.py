"""On-policy steps with their advantages, and their division into minibatches."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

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
        per_step = {k: v for k, v in vars(self).items() if k not in ("inputs", "hidden_state")}
        return Rollout(
            inputs={name: select(values) for name, values in self.inputs.items()},
            hidden_state=hidden_state,
            **{name: select(values) for name, values in per_step.items()},
        )

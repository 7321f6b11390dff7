"""A Q-learner's preprocessed batch, and the ways to run a network over it.

L is the number of trained steps in each window: 1 for transitions, more for sequences.
"""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace

import torch
from torch import Tensor

from rbi.interfaces import HIDDEN_STATE, Batch, Tensors
from rbi.networks.network import Network
from rbi.ops.returns import NStep


@dataclass(frozen=True, kw_only=True)
class QBatch:
    """A batch with its n-step returns summed, and its observations turned into network inputs."""

    burn_in_inputs: Tensors
    """[burn_in, B, ...], before the trained steps; empty without burn-in."""
    inputs: Tensors
    """[L, B, ...], at the trained steps."""
    next_inputs: Tensors
    """For transitions [1, B, ...], where they bootstrap. For sequences, the n after `inputs`."""
    action: Tensor
    """The index of the joint action. It is [L, B], as are the next four."""
    valid: Tensor
    reward: Tensor
    """The discounted sum R of the n rewards that followed."""
    discount: Tensor
    """Γ = gamma**n; 0 after termination, and with a smaller n at a time limit."""
    bootstrap_index: Tensor
    """The time within the window of the state s' to bootstrap from."""
    extras: Tensors
    """[L, B, ...], what the actor stored."""
    next_target_outputs: Tensors
    """[L, B, ...], the target network's outputs at s'."""
    head_returns: Mapping[str, NStep]
    """The n-step returns of any further value heads."""
    reward_metrics: Tensors
    raw: Batch
    """The batch as it came, but with joint actions, and without the observations of the burn-in."""


@torch.no_grad()
def forward_next(network: Network, batch: QBatch, heads: Collection[str]) -> Tensors:
    """Return the outputs [1, B, ...] of some heads at the transitions' next states."""
    return network(batch.next_inputs, heads=heads) if heads else {}


@torch.no_grad()
def burn_in(network: Network, batch: QBatch) -> Tensor | None:
    """Return the hidden state [B, ...] at the first trained step, from the actor's stored one."""
    stored = batch.raw.hidden_state
    return network(batch.burn_in_inputs, stored)[HIDDEN_STATE] if batch.burn_in_inputs else stored


def unroll(
    network: Network, batch: QBatch, hidden_state: Tensor | None, with_next: bool
) -> tuple[Tensors, Tensors]:
    """Run a network over sequences, from the hidden state at their first trained step.

    Returns:
        The outputs [L, B, ...] at the trained steps, with gradients; and, if `with_next`, those at
        each step's bootstrap state, without.
    """
    outputs = network(batch.inputs, hidden_state)
    hidden_state = outputs.pop(HIDDEN_STATE, None)
    if not with_next:
        return outputs, {}
    with torch.no_grad():
        after, time = network(batch.next_inputs, hidden_state), batch.bootstrap_index
        window = torch.arange(time.shape[1], device=time.device)
        return outputs, {
            name: torch.cat([values, after[name]])[time, window] for name, values in outputs.items()
        }


def padded(batch: Batch, steps: int) -> Batch:
    """Append invalid steps to on-policy rollouts, so that returns bootstrap from their end."""

    def pad(values: Tensor) -> Tensor:
        return torch.cat([values, values.new_zeros(steps, *values.shape[1:])])

    return replace(
        batch,
        action=pad(batch.action),
        reward=pad(batch.reward),
        terminated=pad(batch.terminated),
        life_lost=pad(batch.life_lost),
        valid=pad(batch.valid),
        extras={name: pad(values) for name, values in batch.extras.items()},
    )

"""A network run over the windows of a batch, from their stored state."""

import torch
from torch import Tensor

from rbi.algorithms.common.tensor_dict import during
from rbi.interfaces import STATE, Tree, Window
from rbi.networks.network import Network


def unroll(
    network: Network, inputs: Tree, state: Tensor | None, window: Window, look_ahead: bool = True
) -> tuple[Tree, Tree]:
    """Burn in, then run over the L trained steps and the n that follow.

    Returns:
        Outputs [L, B, ...] with gradients, and outputs [L + n, B, ...] without. The second are
        left empty if there is no need to `look_ahead`.
    """
    start, end = window.before, window.before + window.length
    if start:
        with torch.no_grad():
            state = network(during(inputs, 0, start), state)[STATE]
    trained = network(during(inputs, start, end), state)
    state = trained.pop(STATE, None)
    if not look_ahead:
        return trained, {}
    with torch.no_grad():
        ahead = network(during(inputs, end, end + window.after), state)
        return trained, {name: torch.cat([values, ahead[name]]) for name, values in trained.items()}


def at_places(outputs: Tree, place: Tensor) -> Tree:
    """Pick the times `place` [L, B] from outputs [T, B, ...]."""
    windows = torch.arange(place.shape[1], device=place.device)
    return {name: values[place, windows] for name, values in outputs.items()}


def padded_rollouts(batch: Tree, after: int) -> dict[str, Tensor]:
    """Fresh steps [T, B, ...], and `after` that are not valid: returns bootstrap from the end."""
    count = len(batch["valid"])
    return {
        name: torch.cat([values, values.new_zeros(after, *values.shape[1:])])
        if name != STATE and len(values) == count
        else values
        for name, values in batch.items()
    }

"""A network run over the windows of a batch, from their stored state."""

import torch
from torch import Tensor

from rbi.algorithms.trees import during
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
    """Pick the times `place` [L, B] from outputs [T, B, A]."""
    return {
        name: values.take_along_dim(place[..., None], dim=0) for name, values in outputs.items()
    }

"""A network run over the windows of a batch, from their stored state."""

import torch
from torch import Tensor

from rbi.algorithms.common.tensor_dict import slice_time
from rbi.interfaces import HIDDEN_STATE, BatchSpec, Tensors
from rbi.networks.network import Network


def unroll(
    network: Network,
    inputs: Tensors,
    state: Tensor | None,
    batch_spec: BatchSpec,
    look_ahead: bool = True,
) -> tuple[Tensors, Tensors]:
    """Burn in, then run over the L trained steps and the n that follow.

    Returns:
        Outputs [L, B, ...] with gradients, and outputs [L + n, B, ...] without. The second are
        left empty if there is no need to `look_ahead`.
    """
    start, end = batch_spec.burn_in, batch_spec.burn_in + batch_spec.length
    if start:
        with torch.no_grad():
            state = network(slice_time(inputs, 0, start), state)[HIDDEN_STATE]
    trained = network(slice_time(inputs, start, end), state)
    state = trained.pop(HIDDEN_STATE, None)
    if not look_ahead:
        return trained, {}
    with torch.no_grad():
        ahead = network(slice_time(inputs, end, end + batch_spec.n_step), state)
        return trained, {name: torch.cat([values, ahead[name]]) for name, values in trained.items()}


def at_places(outputs: Tensors, place: Tensor) -> Tensors:
    """Pick the times `place` [L, B] from outputs [T, B, ...]."""
    windows = torch.arange(place.shape[1], device=place.device)
    return {name: values[place, windows] for name, values in outputs.items()}


def padded_rollouts(batch: Tensors, after: int) -> dict[str, Tensor]:
    """Fresh steps [T, B, ...], and `after` that are not valid: returns bootstrap from the end."""
    count = len(batch["valid"])
    return {
        name: torch.cat([values, values.new_zeros(after, *values.shape[1:])])
        if name != HIDDEN_STATE and len(values) == count
        else values
        for name, values in batch.items()
    }

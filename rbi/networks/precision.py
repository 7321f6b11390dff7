"""Mixed precision. In float32 these contexts are empty, since autocast's own are slow to enter."""

from contextlib import AbstractContextManager, nullcontext

import torch
from torch import Tensor

from rbi.interfaces import Hardware


def computing_on(hardware: Hardware) -> AbstractContextManager[object]:
    """Return a context in which layers compute in the hardware's dtype."""
    if hardware.dtype == torch.float32:
        return nullcontext()
    # A CUDA graph can't hold autocast's cache of converted weights.
    return torch.autocast(hardware.device.type, hardware.dtype, cache_enabled=False)


def in_float32(features: Tensor) -> AbstractContextManager[object]:
    """Return a context that suspends `computing_on`, on the device of these features."""
    device = features.device.type
    if not torch.is_autocast_enabled(device):
        return nullcontext()
    return torch.autocast(device, enabled=False)

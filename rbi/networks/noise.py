"""Noisy layers, and the source of randomness for all layers that sample.

Several threads may run one target network at once, so the random generator is held in a context
variable and not in a module.
"""

import math
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_sampling: ContextVar[tuple[bool, torch.Generator | None]] = ContextVar(
    "sampling", default=(False, None)
)


@contextmanager
def sampling(enabled: bool, generator: torch.Generator | None = None) -> Iterator[None]:
    """Make networks sample within this block, from `generator` or else from torch's global one.

    Outside such a block, or if it is not `enabled`, they are deterministic.
    """
    token = _sampling.set((enabled, generator))
    try:
        yield
    finally:
        _sampling.reset(token)


def sampled(
    distribution: Callable[..., Tensor], shape: Sequence[int], device: torch.device
) -> Tensor | None:
    """Return a sample of `torch.rand` or `torch.randn`, or None outside a `sampling` block."""
    enabled, generator = _sampling.get()
    return distribution(shape, generator=generator, device=device) if enabled else None


def seeded_generator(rng: np.random.Generator, device: torch.device) -> torch.Generator:
    """Return a torch generator whose seed comes from `rng`."""
    return torch.Generator(device).manual_seed(int(rng.integers(2**62)))


class NoisyLinear(nn.Linear):
    """NoisyNet's linear layer, with factorised Gaussian noise (Fortunato et al. 2018).

    Each of the [T, B] states gets its own noise, so an actor's environments explore independently.
    """

    def __init__(self, inputs: int, outputs: int, scale: float) -> None:
        super().__init__(inputs, outputs)
        sigma = scale / math.sqrt(inputs)
        self.weight_sigma = nn.Parameter(torch.full_like(self.weight, sigma))
        self.bias_sigma = nn.Parameter(torch.full_like(self.bias, sigma))

    def forward(self, input: Tensor) -> Tensor:
        mean = super().forward(input)
        sizes = [self.in_features, self.out_features]
        shape = (*input.shape[:-1][:2], *[1] * (input.ndim - 3), sum(sizes))
        if (noise := sampled(torch.randn, shape, input.device)) is None:
            return mean
        input_noise, output_noise = noise.abs().sqrt_().copysign_(noise).split(sizes, dim=-1)
        perturbation = functional.linear(input * input_noise, self.weight_sigma, self.bias_sigma)
        return mean + output_noise * perturbation

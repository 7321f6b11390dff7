"""Noisy layers, and the source of randomness for all layers that sample.

Several threads may run one target network at once, so the random generator is held in a context
variable and not in a module.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_rng: ContextVar[np.random.Generator | None] = ContextVar("noise", default=None)


@contextmanager
def sampling(rng: np.random.Generator | None) -> Iterator[None]:
    """Make networks sample from `rng` within this block. With None they are deterministic."""
    token = _rng.set(rng)
    try:
        yield
    finally:
        _rng.reset(token)


def generator_on(device: torch.device) -> torch.Generator | None:
    """Return a torch generator seeded from the current `sampling` block, or None outside one."""
    if (rng := _rng.get()) is None:
        return None
    return torch.Generator(device).manual_seed(int(rng.integers(2**62)))


def forked_seed() -> int:
    """Return a seed sampled from torch's global random state, which checkpoints save."""
    return int(torch.randint(2**62, ()))


def forked_rng() -> np.random.Generator:
    """Return a numpy generator seeded with `forked_seed`."""
    return np.random.default_rng(forked_seed())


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
        if (generator := generator_on(input.device)) is None:
            return mean
        sizes = [self.in_features, self.out_features]
        shape = (*input.shape[:-1][:2], *[1] * (input.ndim - 3), sum(sizes))
        noise = torch.randn(shape, generator=generator, device=input.device)
        input_noise, output_noise = noise.abs().sqrt_().copysign_(noise).split(sizes, dim=-1)
        perturbation = functional.linear(input * input_noise, self.weight_sigma, self.bias_sigma)
        return mean + output_noise * perturbation

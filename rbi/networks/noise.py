"""Layers that draw random numbers, and where they get them.

Several threads may run one target network at once, so the draws can't be a module's state.
"""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

_source: ContextVar[np.random.Generator | None] = ContextVar("noise", default=None)


@contextmanager
def sampling(rng: np.random.Generator | None) -> Iterator[None]:
    """Within this block, networks draw from `rng`. Without one, they are deterministic."""
    token = _source.set(rng)
    try:
        yield
    finally:
        _source.reset(token)


def generator_on(device: torch.device) -> torch.Generator | None:
    if (rng := _source.get()) is None:
        return None
    return torch.Generator(device).manual_seed(int(rng.integers(2**62)))


def forked_seed() -> int:
    """From torch's own random state, which a checkpoint holds."""
    return int(torch.randint(2**62, ()))


def forked_rng() -> np.random.Generator:
    return np.random.default_rng(forked_seed())


class NoisyLinear(nn.Linear):
    """Factorised Gaussian noise of a learnt size (Fortunato et al. 2018).

    Each of the [T, B] states gets noise of its own, so an actor's environments explore apart.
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
        shape = (*input.shape[:2], *[1] * (input.ndim - 3), sum(sizes))
        noise = torch.randn(shape, generator=generator, device=input.device)
        before, after = noise.abs().sqrt_().copysign_(noise).split(sizes, dim=-1)
        return mean + after * functional.linear(input * before, self.weight_sigma, self.bias_sigma)

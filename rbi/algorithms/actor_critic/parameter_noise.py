"""Parameter noise, whose size adapts to its effect on the actions (Plappert et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rbi.algorithms.actor_critic.model import MEAN, Model
from rbi.interfaces import Tensors

ADAPT_EVERY = 20
_ADAPTATION = 1.01


def perturbed(model: Model, scale: float, seed: int) -> dict[str, Tensor]:
    """Return noisy weights that should move the actions by `scale`. Layer norms get no noise."""
    generator = torch.Generator(model.noise_gain.device).manual_seed(seed)
    deviation = scale * model.noise_gain
    return {
        name: weight + deviation * torch.empty_like(weight).normal_(generator=generator)
        for prefix, layer in model.actor.named_modules()
        if isinstance(layer, nn.Linear)
        for name, weight in layer.named_parameters(prefix)
    }


def action_with(weights: dict[str, Tensor], model: Model, inputs: Tensors) -> Tensor:
    """Return the actions [1, B, A] that these weights take on `inputs` [1, B, ...]."""
    return functional_call(model.actor, weights, (inputs,))[MEAN].tanh()


@torch.no_grad()
def adapt(model: Model, inputs: Tensors, scale: float) -> Tensor:
    """Adjust the noise's gain by one step. Return the RMS by which the noise moved the actions."""
    seed = int(torch.randint(2**62, ()))  # From the global generator, which checkpoints save.
    moved = action_with(perturbed(model, scale, seed), model, inputs)
    gap = (moved - model.actor(inputs)[MEAN].tanh()).square().mean().sqrt()
    # Saturated actions may never move by that much; the gain must not run away then.
    model.noise_gain.mul_(_ADAPTATION ** (scale - gap).nan_to_num().sign()).clamp_(max=10)
    return gap

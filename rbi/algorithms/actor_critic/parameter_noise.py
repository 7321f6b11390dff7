"""Noise on an actor's weights, whose size follows its effect (Plappert et al. 2018)."""

import torch
from torch import Tensor, nn
from torch.func import functional_call

from rbi.algorithms.actor_critic.model import MEAN, Model
from rbi.interfaces import Tensors

ADAPT_EVERY = 20
_ADAPTATION = 1.01


def perturbed(model: Model, scale: float, seed: int) -> dict[str, Tensor]:
    """Weights that are meant to move the actions by `scale`. Layer norms stay as they are."""
    generator = torch.Generator(model.noise_gain.device).manual_seed(seed)
    deviation = scale * model.noise_gain
    return {
        name: weight + deviation * torch.empty_like(weight).normal_(generator=generator)
        for prefix, layer in model.actor.named_modules()
        if isinstance(layer, nn.Linear)
        for name, weight in layer.named_parameters(prefix)
    }


def action_with(weights: dict[str, Tensor], model: Model, inputs: Tensors) -> Tensor:
    """[1, B, A], from `inputs` [1, B, ...]."""
    return functional_call(model.actor, weights, (inputs,))[MEAN].tanh()


@torch.no_grad()
def adapt(model: Model, inputs: Tensors, seed: int) -> Tensor:
    """Moves the model's gain by a step. Returns the root mean square by which the actions moved."""
    scale = model.settings.exploration.scale
    moved = action_with(perturbed(model, scale, seed), model, inputs)
    gap = (moved - model.actor(inputs)[MEAN].tanh()).square().mean().sqrt()
    # Saturated actions may never move by that much; the gain must not run away then.
    model.noise_gain.mul_(_ADAPTATION ** (scale - gap).nan_to_num().sign()).clamp_(max=10)
    return gap

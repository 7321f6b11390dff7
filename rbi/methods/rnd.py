"""Random network distillation (Burda et al. 2019): a bonus for observations that are new.

A predictor f is trained to match a fixed random network g. With x the newest frame of the next
observation, standardised and clipped to ±5:

    bonus           ½‖f(x) - g(x)‖², over the running deviation of its discounted sum
    predictor loss  the mean of (f(x) - g(x))², on a random share of the steps
    objective       the return of the rewards + weight·the return of the bonus

The bonus has a value head of its own. With an on-policy base its return ignores episodes' ends.
"""

import dataclasses
from typing import Annotated, Any

import torch
from torch import Tensor, nn

import rbi
from rbi import core, networks

_CLIP = 5.0


class Rnd(rbi.Algorithm):
    """Random network distillation: an exploration bonus for observations that are new."""

    section = "rnd"
    presets = {  # noqa: RUF012
        "paper": core.Preset(images={}, vectors={"rnd.width": 128}, grids={"rnd.width": 128}),
        "quick": core.Preset(
            images={"rnd.width": 128, "rnd.train_share": 1.0},
            vectors={"rnd.width": 64, "rnd.train_share": 1.0},
        ),
    }

    class Settings:
        enabled: Annotated[bool, core.FIXED] = False
        """Add the bonus, and a value head for it."""
        weight: Annotated[core.NonNegative, core.SCHEDULED] = 0.5
        """The weight of the bonus's return, relative to that of the rewards."""
        discount: Annotated[core.Discount, core.SCHEDULED] = 0.99
        """The discount factor of the bonus."""
        width: Annotated[core.Size, core.FIXED] = 512
        """The random network's outputs, and the width of the predictor's two further layers."""
        train_share: Annotated[core.Share, core.SCHEDULED] = 0.25
        """The share of the steps that the predictor is trained on."""

    def value_heads(self) -> dict[str, core.ValueHead]:
        own, is_on_policy = self.settings.rnd, hasattr(self.settings, "gae_lambda")
        head = core.ValueHead(discount=own.discount, weight=own.weight, episodic=not is_on_policy)
        return {"bonus": head}

    def build_modules(self, network: networks.Network) -> None:
        width, parts = self.settings.rnd.width, network.spaces.observations
        shapes = [
            _channels_first(torch.zeros(1, 1, *part.shape)).shape[2:] for part in parts.values()
        ]
        # Vectors have no convolutions, so they get a hidden layer in their place.
        hidden = () if network.spaces.has_images else (width,)
        layers = dataclasses.replace(
            self.settings.network, hidden=hidden, orthogonal=True, layer_norm=False
        )

        def stack(further_layers: int) -> nn.Module:
            encoder = networks.Encoder(shapes, layers)
            modules = nn.Sequential(encoder, _linear(encoder.size, width))
            for _ in range(further_layers):
                modules.extend([nn.ReLU(), _linear(width, width)])
            return modules

        self.random, self.predictor = stack(0).requires_grad_(False), stack(2)
        self.frames = nn.ModuleList(networks.RunningMoments(part.shape) for part in parts.values())
        self.returns = networks.RunningMoments(())
        self._moments: dict[str, Any] = dict(zip(parts, self.frames, strict=True))

    def change_rewards(self, steps: core.RewardSteps) -> dict[str, Tensor]:
        observations, valid = steps.ahead(1).observations, steps.valid
        for name, moments in self._moments.items():
            moments.add(observations[name][..., -1][valid])
        bonus = 0.5 * self._squared_error(observations).sum(dim=-1)
        self.returns.add(discounted_sums(bonus, valid, self.settings.rnd.discount)[valid])
        return {"bonus": bonus / self.returns.spread}

    def loss(self, steps: core.LossSteps) -> dict[str, Tensor]:
        error = self._squared_error(steps.ahead(1).observations).mean(dim=-1)
        share = self.settings.rnd.train_share
        is_trained = torch.rand_like(error) < share
        return {"loss": steps.loss + error * is_trained / share, "error": error}

    def _squared_error(self, observations: core.Tensors) -> Tensor:
        """Return (f(x) - g(x))² [T, B, width] for raw observations [T, B, *shape, stack]."""
        inputs = []
        for name, moments in self._moments.items():
            frame = (observations[name][..., -1].float() - moments.mean) / moments.spread
            inputs.append(_channels_first(frame.clamp(-_CLIP, _CLIP)))
        return (self.predictor(inputs) - self.random(inputs)).square()


def discounted_sums(bonus: Tensor, valid: Tensor, gamma: float) -> Tensor:
    """Return the discounted sum [T, B] of the bonuses up to each step, across episodes.

    The steps before a window are not in the batch, so they count with the batch's mean bonus.
    """
    total, sums = (bonus * valid).sum() / valid.sum() / (1 - gamma), []
    for now, is_step in zip(bonus, valid, strict=True):
        total = torch.where(is_step, gamma * total + now, total)
        sums.append(total)
    return torch.stack(sums)


def _channels_first(frame: Tensor) -> Tensor:
    """Return images [T, B, H, W] or [T, B, H, W, C] as [T, B, C, H, W], and vectors as they are."""
    if frame.ndim == 3:
        return frame
    return frame.reshape(*frame.shape[:4], -1).movedim(-1, 2)


def _linear(inputs: int, outputs: int) -> nn.Linear:
    layer = nn.Linear(inputs, outputs)
    nn.init.orthogonal_(layer.weight, 2**0.5)
    nn.init.zeros_(layer.bias)
    return layer

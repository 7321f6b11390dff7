"""Self-predictive representations (Schwarzer et al. 2021), and SR-SPR's resets (D'Oro et al. 2023).

The latent z is what the encoder's last dense layer P reads, scaled to [0, 1]. A transition model h
rolls it forward, a linear predictor q follows, and z⁻ is the target network's latent of the real
observation. On top of noisy, prioritised C51 with DrQ's augmentation:

    rollout   ẑ₀ = z(sₜ), and ẑₖ = h(ẑₖ₋₁, aₜ₊ₖ₋₁)
    loss      the Q loss + weight·meanₖ ‖unit(q(P(ẑₖ))) - unit(P⁻(z⁻(sₜ₊ₖ)))‖², within the episode
    reset     the layers from P on start anew, and the rest become keep·old + (1 - keep)·new
"""

from typing import Annotated

import torch
from torch import Tensor, nn
from torch.nn import functional

import rbi
from rbi import core, networks

_RULE = {
    "noisy": True,
    "value.kind": "categorical",
    "replay.draw": "prioritised",
    "replay.priority_from": "loss",
    "replay.priority_exponent": 0.5,
    "replay.weight_exponent": 0.5,
    "exploration.epsilon": 0.0,
}
_PAPER = {"replay_ratio": 64.0, "replay.warmup": 2000, "exploration.decay_steps": 4000}
_VECTORS = {"value.min": -100.0, "value.max": 100.0, "network.hidden": [128, 128]}
_QUICK_IMAGES = {
    "network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 4, 2]],
    "network.pooling": [],
    "network.grids": [0],
}
# The target network follows slowly, and a like average of the weights acts.
_RESETS = {"spr.reset_every": 40_000, "spr.target_rate": 0.005, "target_every": 10**15}
_RESETS |= {"average_over": 200, "noisy": False, "replay_ratio": 256.0}


class Spr(rbi.Algorithm):
    """SPR (Schwarzer et al. 2021): Rainbow that also predicts its own latent states."""

    base = "drq"
    section = "spr"
    defaults = _RULE
    presets = {  # noqa: RUF012
        "paper": core.Preset(_PAPER, _PAPER | _VECTORS),
        "quick": core.Preset(_QUICK_IMAGES, _VECTORS),
        "sr-spr": core.Preset(_RESETS, _RESETS),
    }

    class Settings:
        weight: Annotated[core.NonNegative, core.SCHEDULED] = 5.0
        """The weight of the prediction loss."""
        jumps: core.Size = 5
        """How many steps ahead the latent is predicted."""
        reset_every: core.Count = 0
        """Updates between resets; 0 is never. There is none with less than that left to train."""
        keep: core.Fraction = 0.8
        """The share of the old weights that the encoder and the transition model keep then."""
        target_rate: core.Fraction = 0.0
        """After each update, move the target network this far towards the online network."""

    def future_steps(self) -> int:
        return self.settings.spr.jumps

    def build_modules(self, network: networks.Network) -> None:
        hidden = network.torso.hidden
        if not self.settings.network.hidden:
            raise rbi.RbiError("spr projects with the last of network.hidden. Give it a layer.")
        self._split = max(i for i, layer in enumerate(hidden) if isinstance(layer, nn.Linear))
        width, size = hidden[self._split].get_parameter("weight").shape
        if self.settings.noisy:
            hidden[self._split] = networks.NoisyLinear(size, width, self.settings.noisy_scale)
        hidden.insert(self._split, MinMax())
        map_shape = network.torso.map_shape if self._split == 0 else None
        self.transition = Transition(map_shape or (1, 1, size), network.action_count)
        self.predictor = nn.Linear(width, width)

    def loss(self, steps: core.QSteps) -> dict[str, Tensor]:
        own, online, target = self.settings.spr, steps.network, steps.target_network
        latent, error = self._latent(online, steps.inputs), torch.zeros_like(steps.loss)
        for k in range(1, own.jumps + 1):
            ahead = steps.ahead(k)
            latent = self.transition(latent, ahead.action)
            predicted = self.predictor(self._project(online, latent))
            real = self._project(target, self._latent(target, ahead.inputs))
            gap = functional.normalize(predicted, dim=-1) - functional.normalize(real, dim=-1)
            error = error + ahead.valid * gap.square().sum(dim=-1) / own.jumps
        return {"loss": steps.loss + own.weight * error, "priority": steps.loss, "error": error}

    def after_update(self, context: core.UpdateContext) -> None:
        own, network, progress = self.settings.spr, context.network, context.progress
        if own.target_rate:
            copies = zip(context.target_network.parameters(), network.parameters(), strict=True)
            for copy, online in copies:
                copy.lerp_(online, own.target_rate)
        updates = progress.updates + 1
        is_due = own.reset_every and updates % own.reset_every == 0
        if is_due and progress.fraction * (updates + own.reset_every) <= updates:
            torso = network.torso
            below = [torso.parts, torso.hidden[: self._split], self.transition]
            context.reset(nn.ModuleList(below), keep=own.keep)
            context.reset(
                nn.ModuleList([torso.hidden[self._split :], network.heads, self.predictor])
            )

    def _latent(self, network: networks.Network, inputs: core.Tensors) -> Tensor:
        return network.torso.hidden[: self._split + 1](network.encode(inputs))

    def _project(self, network: networks.Network, latent: Tensor) -> Tensor:
        """Apply the last dense layer, without its noise."""
        layer = network.torso.hidden[self._split + 1]
        return functional.linear(latent, layer.weight, layer.bias)  # type: ignore[arg-type]


class MinMax(nn.Module):
    """Scales each latent [..., F] to [0, 1]."""

    def forward(self, latent: Tensor) -> Tensor:
        low, high = latent.amin(dim=-1, keepdim=True), latent.amax(dim=-1, keepdim=True)
        return (latent - low) / (high - low + 1e-5)


class Transition(nn.Module):
    """Two convolutions on the latent map (H, W, C) and on planes of the one-hot action."""

    def __init__(self, shape: tuple[int, ...], actions: int) -> None:
        super().__init__()
        self._shape, self._actions, channels = shape, actions, shape[-1]
        kernel = 3 if shape[0] > 1 else 1  # A vector is a map of one pixel.
        first = nn.Conv2d(channels + actions, channels, kernel, padding="same")
        second = nn.Conv2d(channels, channels, kernel, padding="same")
        self.layers, self.rescale = nn.Sequential(first, nn.ReLU(), second, nn.ReLU()), MinMax()

    def forward(self, latent: Tensor, action: Tensor) -> Tensor:
        """Return the latent [T, B, F] that follows `latent` and `action` [T, B]."""
        maps = latent.reshape(-1, *self._shape)
        planes = functional.one_hot(action.flatten(), self._actions)[:, None, None]
        maps = torch.cat([maps, planes.expand(-1, *self._shape[:2], -1)], dim=-1)
        return self.rescale(self.layers(maps.movedim(-1, 1)).movedim(1, -1).reshape(latent.shape))

"""DrQ(ε) (Kostrikov et al. 2020; Agarwal et al. 2021): double, dueling DQN on augmented images.

Each image of a batch is augmented by itself, at both ends of a transition:

    shift       pad by `drq.shift` pixels that repeat the edge, and crop at a random place
    intensity   multiply by 1 + `drq.intensity`·clip(N(0, 1), ±2)
    TD target   y = R + Γ·Q(s', argmax Q(s')), over 10 steps, by the online network itself

Vectors are not augmented, and small grids are not shifted, since there each cell has its meaning.
"""

import torch
from torch import Tensor
from torch.nn import functional

import rbi
from rbi import core, ops

# The Atari 100k benchmark, with the settings of Dopamine's DrQ_eps.gin.
_PAPER = {
    "steps": 100_000,
    "batch": 32,
    "replay_ratio": 32.0,
    "n_step": 10,
    "target_every": 1,
    "loss": "huber",
    "optimiser.kind": "adam",
    "optimiser.lr": 1e-4,
    "optimiser.eps": 1.5e-4,
    "optimiser.max_grad_norm": 0.0,
    "replay.capacity": 120_000,  # All of the run, with each episode's last observation.
    "replay.warmup": 1600,
    "exploration.epsilon": 0.01,
    "exploration.decay_steps": 6600,  # The warm-up, and then 5,000 steps.
    "actors.count": 1,
    "actors.num_envs": 1,
    "actors.chunk_steps": 16,
    "actors.reload_every": 16,
    "learner.publish_every": 16,
    "eval.every": 100_000,
    "eval.episodes": 100,
    "log.every": 2000,
}
_PAPER_IMAGES = {
    "env.max_frames": 108_000,
    "env.sticky_actions": 0.0,
    "network.hidden": [512],
    "network.head_hidden": [],
}
_QUICK = {"exploration.epsilon": 0.03}
_GRIDS = {"drq.shift": 0}


class DrQ(rbi.Algorithm):
    """DrQ(ε) (Kostrikov et al. 2020): data-efficient DQN, with shifted and rescaled images."""

    base = "ape"
    section = "drq"
    defaults = {"replay.draw": "uniform", "exploration.spread": 0.0}  # noqa: RUF012
    presets = {  # noqa: RUF012
        "paper": core.Preset(_PAPER | _PAPER_IMAGES, _PAPER, grids=_GRIDS),
        "quick": core.Preset(_QUICK, _QUICK, grids=_GRIDS),
    }

    class Settings:
        shift: core.SizeOrZero = 4
        """Images are shifted by up to this many pixels each way."""
        intensity: core.Fraction = 0.05
        """The standard deviation of the factor on an image's intensity."""

    def change_inputs(self, inputs: Tensor) -> Tensor:
        if inputs.ndim < 5:
            return inputs
        images, own = inputs.flatten(0, 1), self.settings.drq
        noise = torch.randn(len(images), 1, 1, 1, device=images.device).clamp(-2, 2)
        factor = (1 + own.intensity * noise).to(images.dtype)
        if own.shift:
            padded = functional.pad(images, [own.shift] * 4, mode="replicate")
            images = ops.random_crop(padded[None], *images.shape[-2:])[0]
        return (images * factor).unflatten(0, inputs.shape[:2])

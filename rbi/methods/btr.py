"""Beyond the Rainbow (Clark et al. 2025): six later improvements on top of Rainbow's.

    encoder     IMPALA's ResNet at twice the width, with spectral normalisation of the residual
                convolutions, and then adaptive max pooling to 6x6
    head        IQN with 8 fractions, dueling, with noisy layers
    TD target   Munchausen's, over 3 steps, in place of double Q-learning
    acting      64 environments, with one update of 256 prioritised samples for each 64 steps

All but the spectral normalisation are settings that any Q-learner has.
"""

from torch import nn
from torch.nn.utils.parametrizations import spectral_norm

import rbi
from rbi import core, networks

_RULE = {
    "dueling": True,
    "noisy": True,
    "n_step": 3,
    "value.atoms": 8,
    "munchausen.enabled": True,
    "replay.draw": "prioritised",
    "replay.priority_exponent": 0.2,
    "replay.weight_exponent": 0.2,
    "optimiser.max_grad_norm": 10.0,
}
# As published, epsilon falls exponentially from 1 to 0.01, on a scale of 2M of the 50M steps, and
# is 0 in the second half.
_EPSILON = [[0.02, 0.61], [0.04, 0.37], [0.08, 0.14], [0.12, 0.06], [0.2, 0.017], [0.3, 0.01]]
_PAPER = {
    "discount": 0.997,
    "optimiser.lr": 1e-4,
    "optimiser.eps": 0.005 / 256,
    "exploration.epsilon": 1.0,
    "exploration.decay_steps": 0,
    "exploration.eval_epsilon": 0.0,
    "schedule": {"exploration.epsilon": [*_EPSILON, [0.5, 0.01], [0.5001, 0.0]]},
}
_PAPER_IMAGES = {
    "batch": 256,
    "replay_ratio": 4.0,
    "target_every": 500,
    "env.sticky_actions": 0.25,
    "network.encoder": "impala",
    "network.impala_channels": [32, 64, 64],
    "network.grids": [6],
    "replay.capacity": 2**20,
    "replay.warmup": 200_000,
    "reward.life_ends_return": False,
    "actors.count": 4,
    "actors.num_envs": 16,
}
_QUICK_IMAGES = {
    "network.encoder": "impala",
    "network.impala_channels": [8, 16, 16],
    "network.pooling": [],
    "network.grids": [6],
}
_GRIDS = {"network.impala_channels": [16], "network.grids": [0]}


class Btr(rbi.Algorithm):
    """Beyond the Rainbow (Clark et al. 2025): Munchausen IQN on a spectrally normalised ResNet."""

    base = "iqn"
    defaults = _RULE
    presets = {  # noqa: RUF012
        "paper": core.Preset(_PAPER | _PAPER_IMAGES, _PAPER, grids=_GRIDS),
        "quick": core.Preset(_QUICK_IMAGES, {}, grids=_GRIDS),
    }

    def build_modules(self, network: networks.Network) -> None:
        blocks = [one for one in network.modules() if isinstance(one, networks.Residual)]
        for block in blocks:
            for layer in block:
                if isinstance(layer, nn.Conv2d):
                    spectral_norm(layer)

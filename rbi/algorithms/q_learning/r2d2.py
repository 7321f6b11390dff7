"""R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, trained on overlapping sequences.

Each sequence is stored with the actor's hidden state at its start. The online and the target
network each burn in from that state, without a gradient. Then, in the notation of ape.py:

    TD target   y = h(R + Γ·h⁻¹(Q⁻(s', argmax Q(s')))), with h(x) = sign(x)(√(|x| + 1) - 1) + εx
    loss        w·Σₜ ½(Q(sₜ, aₜ) - yₜ)²
    priority    η·maxₜ|δₜ| + (1 - η)·meanₜ|δₜ|, with δ = y - Q(s, a)

With `sequence.trace_decay`, `QRule.with_traces` extends the return inside h.
"""

from torch import Tensor

from rbi.algorithms.common.spec import Preset
from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.ape import ApeX
from rbi.algorithms.q_learning.batch import QBatch, burn_in, unroll
from rbi.algorithms.q_learning.rule import QLoss
from rbi.networks.network import Network


class R2D2(ApeX):
    """Double Q-learning on sequences."""

    def loss(self, online: Network, batch: QBatch, weight: Tensor) -> QLoss:
        hidden_state = burn_in(online, batch)
        outputs, next_outputs = unroll(online, batch, hidden_state, self.settings.double)
        td_target = self.with_traces(self.td_target(batch, next_outputs), batch, next_outputs)
        q_loss = self.values.loss(outputs, batch.action, td_target)  # This applies h.
        return QLoss(outputs, next_outputs, td_target, q_loss)


_RESCALED = {"rescale_values": True, "reward.clip": 0.0}
_PAPER = _RESCALED | {
    "discount": 0.997,
    "n_step": 5,
    "loss": "squared",
    "optimiser.eps": 1e-3,
    "optimiser.max_grad_norm": 40.0,
    "replay.priority_exponent": 0.9,
    "replay.weight_exponent": 0.6,
    "reward.life_ends_return": False,
}
_PAPER_IMAGES = {
    "batch": 64,
    "replay_ratio": 2.0,
    "env.max_frames": 108_000,
    "network.hidden": [512],
    "network.lstm": 512,
    "optimiser.lr": 1e-4,
    "replay.capacity": 4_000_000,
    "sequence.length": 80,
    "sequence.overlap": 40,
    "sequence.burn_in": 40,
    "actors.chunk_steps": 40,
    "actors.reload_every": 400,
}
_PAPER_VECTORS = {
    "batch": 32,
    "network.lstm": 128,
    "sequence.length": 20,
    "sequence.overlap": 10,
    "sequence.burn_in": 10,
}

_QUICK = _RESCALED | {"batch": 16, "network.lstm": 64, "network.lstm_skip": True}
_QUICK_IMAGES = {
    "target_every": 50,
    "sequence.length": 8,
    "sequence.overlap": 4,
    "sequence.burn_in": 2,
    "optimiser.lr": 5e-4,
    "learner.publish_every": 16,
}
_QUICK_VECTORS = {
    "replay_ratio": 16.0,
    "target_every": 25,
    "sequence.length": 16,
    "sequence.overlap": 8,
    "sequence.burn_in": 4,
    "learner.publish_every": 8,
}

QUICK = Preset(
    shared.QUICK_IMAGES | _QUICK | _QUICK_IMAGES, shared.QUICK_VECTORS | _QUICK | _QUICK_VECTORS
)
"""What the `quick` presets of all recurrent Q-learners start from."""
_OWN_QUICK_VECTORS = {
    "steps": 200_000,
    "batch": 8,
    "n_step": 1,
    "target_every": 10,
    "average_over": 30,
    "value.scale": "auto",
    "network.normalise": "running",
    "optimiser.lr": 2e-3,
    "sequence.length": 64,
    "sequence.overlap": 0,
    "sequence.burn_in": 0,
    "sequence.trace_decay": 0.9,
}

PRESETS = {
    "paper": Preset(
        shared.PAPER_IMAGES | _PAPER | _PAPER_IMAGES,
        shared.PAPER_VECTORS | _PAPER | _PAPER_VECTORS,
    ),
    "quick": QUICK.override(vectors=_OWN_QUICK_VECTORS),
}

"""Recurrent RBI: the rule of rbi.py on the sequences of r2d2.py. It has no paper.

The policy and the Q network burn in from the actor's stored hidden states. Then:

    TD target   y = h(R + Γ·Σ π(a|s')·h⁻¹(Q⁻(s', a)))
    loss        w·Σₜ [½(Q(sₜ, aₜ) - yₜ)² + policy_weight·KL(πₜ‖β(sₜ))]
    priority    η·maxₜ|δₜ| + (1 - η)·meanₜ|δₜ|, with δ = y - Q(s, a)

The mean over actions is taken in the units of the rewards, since h is not linear.
"""

from dataclasses import replace

from torch import Tensor

from rbi.algorithms.q_learning import r2d2
from rbi.algorithms.q_learning.batch import QBatch, burn_in, unroll
from rbi.algorithms.q_learning.rbi import FROM_STORED_PI, QUICK_RULE, REANALYSED, Rbi
from rbi.algorithms.q_learning.rule import QLoss
from rbi.networks.network import Network


class RecurrentRbi(Rbi):
    """RBI on sequences."""

    def loss(self, online: Network, batch: QBatch, weight: Tensor) -> QLoss:
        hidden_state = burn_in(online, batch)
        outputs, _ = unroll(online, batch, hidden_state, with_next=False)
        td_target = self.with_traces(self.td_target(batch), batch, {})
        q_loss = self.values.loss(outputs, batch.action, td_target)  # This applies h.
        policy_loss, metrics = self.policy_loss(outputs, batch, weight)
        return QLoss(outputs, {}, td_target, q_loss, policy_loss, metrics)


_PAPER_IMAGES = {
    "batch": 32,
    "n_step": 6,
    "network.lstm": 256,
    "sequence.length": 30,
    "sequence.overlap": 10,
    "sequence.burn_in": 10,
    "exploration.random_updates": 2500,
}

PRESETS = {
    "paper": r2d2.PRESETS["paper"].override(images=_PAPER_IMAGES),
    "quick": replace(
        r2d2.PRESETS["quick"].override(images=QUICK_RULE | FROM_STORED_PI, vectors=REANALYSED),
        with_data=FROM_STORED_PI,
    ),
}

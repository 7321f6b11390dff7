"""Ape-X (Horgan et al. 2018): double, dueling, n-step Q-learning from prioritised replay.

With R the discounted sum of n rewards, s' the state after them, Γ = gamma**n (0 after
termination), Q⁻ the target network and w the importance weight:

    TD target   y = R + Γ·Q⁻(s', argmax Q(s'))
    loss        w·½(Q(s, a) - y)², or the Huber loss
    priority    |y - Q(s, a)|
    policy      epsilon-greedy on Q, with a different epsilon in each environment

DQN, C51, QR-DQN, IQN and Rainbow are this rule with other settings.
"""

from collections.abc import Collection

from torch import Tensor

from rbi.algorithms.common.spec import Preset
from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.batch import QBatch, forward_next
from rbi.algorithms.q_learning.rule import QLoss, QRule
from rbi.interfaces import Tensors
from rbi.networks.network import Network
from rbi.ops.distributional import ValueDistribution
from rbi.ops.improvement import greedy
from rbi.ops.losses import double_q_target, td_priority


class ApeX(QRule):
    """Double Q-learning on n-step transitions."""

    @property
    def next_heads(self) -> Collection[str]:
        return ("q", *self.value_heads) if self.settings.double else ()

    def loss(self, online: Network, batch: QBatch, weight: Tensor) -> QLoss:
        next_outputs = forward_next(online, batch, self.next_heads)
        outputs = online(batch.inputs)
        td_target = self.td_target(batch, next_outputs)
        q_loss = self.values.loss(outputs, batch.action, td_target)
        return QLoss(outputs, next_outputs, td_target, q_loss)

    def td_target(self, batch: QBatch, next_outputs: Tensors) -> ValueDistribution:
        """Return y [L, B, N]. Without `double`, the target network also chooses the action."""
        next_q = self._ranking(next_outputs or batch.next_target_outputs)
        next_values = self.values.distribution(batch.next_target_outputs)
        return double_q_target(batch.reward, batch.discount, next_q, next_values)

    def next_policy(self, batch: QBatch, next_outputs: Tensors) -> Tensor:
        return greedy(self._ranking(next_outputs or batch.next_target_outputs))

    def step_priority(self, td_error: Tensor, value: Tensor) -> Tensor:
        return td_priority(td_error, self.settings.replay.priority_floor)

    def policy(self, outputs: Tensors, mode: str) -> Tensor:
        return greedy(self._ranking(outputs))

    def state_value(self, q: Tensor, extras: Tensors) -> Tensor:
        return q.amax(dim=-1)

    def _ranking(self, outputs: Tensors) -> Tensor:
        """Return values [..., A] in the order of `q_values`. Rescaling alone keeps that order."""
        return self.q_values(outputs) if self.value_heads else outputs["q"]


_PAPER = {
    "optimiser.kind": "rmsprop",
    "optimiser.eps": 3.9e-4,  # The published 1.5e-7 lies under the square root; this is outside.
    "optimiser.max_grad_norm": 40.0,
    "loss": "squared",
}
_PAPER_ACTORS = {"actors.chunk_steps": 50, "actors.reload_every": 100}  # That is 400 frames.

PRESETS = {
    "paper": Preset(_PAPER | shared.PAPER_IMAGES | _PAPER_ACTORS, _PAPER | shared.PAPER_VECTORS),
    "quick": Preset(
        shared.QUICK_FEED_FORWARD,
        shared.QUICK_FEED_FORWARD_VECTORS,
        grids=shared.QUICK_GRIDS,
        self_play=shared.QUICK_SELF_PLAY,
        boards=shared.QUICK_BOARDS,
    ),
}

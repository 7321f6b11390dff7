"""RBI (Sarafian, Tamar and Kraus 2020): Q-learning whose policy improves in bounded steps.

A policy network gives β. Actors follow and store π, the best policy by Q that stays near β. With
R the discounted sum of n rewards, s' the state after them, Γ = gamma**n (0 after termination),
Q⁻ the target network and w the importance weight:

    reroute     argmax Σ π·Q, subject to c_min·β ≤ π ≤ c_max·β
    policy      π = (1 - c_greedy)·reroute + c_greedy·greedy(Q), under epsilon-greedy
    TD target   y = R + Γ·Σ π(a|s')·Q⁻(s', a)
    loss        w·[½(Q(s, a) - y)² + policy_weight·KL(π‖β(s))]
    priority    |y - Q(s, a)|

In the loss, π is the stored one. `rbi.reanalyse` mixes in the π that the newest networks give.
"""

from functools import partial

import torch
from torch import Tensor

from rbi.algorithms.common.policy_improvement import improved_policy, improvement_metrics
from rbi.algorithms.common.spec import Preset
from rbi.algorithms.q_learning import presets as shared
from rbi.algorithms.q_learning.batch import QBatch
from rbi.algorithms.q_learning.rule import QLoss, QRule
from rbi.algorithms.q_learning.settings import RbiSettings
from rbi.interfaces import BEHAVIOURAL, EXPLORE, Array, Arrays, Progress, Tensors
from rbi.networks.heads import Head
from rbi.networks.network import HeadFactory, Network
from rbi.ops import losses
from rbi.ops.distributional import ValueDistribution
from rbi.ops.values import expected_value


class Rbi(QRule):
    """RBI on n-step transitions. The settings `rbi.*` choose between its paper and its code."""

    settings: RbiSettings

    @property
    def eval_modes(self) -> tuple[str, ...]:
        return self.settings.rbi.eval_modes

    def loss(self, online: Network, batch: QBatch, weight: Tensor) -> QLoss:
        outputs = online(batch.inputs)
        td_target = self.td_target(batch)
        q_loss = self.values.loss(outputs, batch.action, td_target)
        policy_loss, metrics = self.policy_loss(outputs, batch, weight)
        return QLoss(outputs, {}, td_target, q_loss, policy_loss, metrics)

    def td_target(self, batch: QBatch) -> ValueDistribution:
        """Return y [L, B, A * N], under the policy that `rbi.target_policy` names."""
        next_values = self.values.distribution(batch.next_target_outputs)
        next_pi = self.next_policy(batch, {})
        return losses.expected_q_target(batch.reward, batch.discount, next_pi, next_values)

    def policy_loss(
        self, outputs: Tensors, batch: QBatch, weight: Tensor
    ) -> tuple[Tensor, Tensors]:
        """Return the weighted KL(π‖β) [L, B], and metrics of the improvement step."""
        rbi, estimates = self.settings.rbi, self._in_reward_units(outputs)
        with torch.no_grad():
            newest_pi = improved_policy(estimates, EXPLORE, rbi)
        pi = batch.extras["pi"].lerp(newest_pi, rbi.reanalyse)
        kl = losses.rbi_policy_loss(pi, outputs["logits"])
        if rbi.policy_weighting == "value_gap":
            weight = self._value_gap_weight(outputs, batch)
        metrics = improvement_metrics(estimates, newest_pi)
        return rbi.policy_weight * weight * kl, {"loss/policy": kl, **metrics}

    def policy(self, outputs: Tensors, mode: str) -> Tensor:
        return improved_policy(self._in_reward_units(outputs), mode, self.settings.rbi)

    def step_priority(self, td_error: Tensor, value: Tensor) -> Tensor:
        floor = self.settings.replay.priority_floor
        if self.settings.rbi.priority == "relative":
            return losses.relative_priority(td_error, value, floor)
        if self.settings.rbi.priority == "smaller":
            return losses.smaller_priority(td_error, value, floor)
        return losses.td_priority(td_error, floor)

    def state_value(self, q: Tensor, extras: Tensors) -> Tensor:
        return expected_value(extras["pi"], q)

    def heads(self, actions: int) -> dict[str, HeadFactory]:
        return super().heads(actions) | {"logits": partial(Head, outputs=actions)}

    def extras(self, pi: Array) -> Arrays:
        return {"pi": pi}

    def explores(self, score: Array, rank: Array, progress: Progress) -> Array | bool:
        if not self.settings.rbi.explore_above_score or progress.high_score is None:
            return True
        # Not (1 - rank)·high_score, which would reverse the order of the ranks below 0.
        return score >= progress.high_score - rank * abs(progress.high_score)

    def next_policy(self, batch: QBatch, next_outputs: Tensors) -> Tensor:
        source = self.settings.rbi.target_policy
        pi = self.policy(batch.next_target_outputs, BEHAVIOURAL if source == "network" else EXPLORE)
        if source != "stored":
            return pi
        # No π is stored with the last observation of a truncated episode.
        time = batch.bootstrap_index[..., None]
        is_stored = batch.raw.valid[..., None].take_along_dim(time, dim=0)
        return torch.where(is_stored, batch.raw.extras["pi"].take_along_dim(time, dim=0), pi)

    @torch.no_grad()
    def _value_gap_weight(self, outputs: Tensors, batch: QBatch) -> Tensor:
        """Return weights [L, B] as if steps were sampled by the value at stake between β and π."""
        replay, beta = self.settings.replay, outputs["logits"].softmax(dim=-1)
        gap = losses.value_gap(batch.extras["pi"], beta, outputs["q"], replay.priority_floor)
        if replay.draw == "prioritised":  # Undo the sampling that did take place.
            assert batch.raw.priority is not None
            gap = gap / batch.raw.priority
        weight = gap**replay.priority_exponent
        return weight / (weight * batch.valid).max().clamp(min=torch.finfo(weight.dtype).tiny)

    def _in_reward_units(self, outputs: Tensors) -> Tensors:
        return {**outputs, "q": self.q_values(outputs).detach()}


_PAPER = {
    "batch": 128,
    "replay_ratio": 0.5,
    "loss": "squared",
    "replay.priority_exponent": 0.5,
    "exploration.random_updates": 2500,
}
_PAPER_ACTORS = {"actors.chunk_steps": 50, "actors.reload_every": 1000}
QUICK_RULE = {"rbi.policy_weight": 0.05, "rbi.target_policy": "rerouted"}
# From the stored pi alone, beta improves by one bounded step each time that the replay buffer is
# refilled. So a short run needs either a small buffer, or a pi from the newest networks.
FROM_STORED_PI = {"rbi.reanalyse": 0.0, "replay.capacity": 30_000}
REANALYSED = QUICK_RULE | {"rbi.reanalyse": 1.0}

PRESETS = {
    "paper": Preset(_PAPER | shared.PAPER_IMAGES | _PAPER_ACTORS, _PAPER | shared.PAPER_VECTORS),
    "quick": Preset(
        shared.QUICK_RBI_IMAGES | REANALYSED,
        shared.QUICK_FEED_FORWARD_VECTORS | REANALYSED,
        grids=shared.QUICK_GRIDS | REANALYSED,
        with_data=FROM_STORED_PI,  # Only the stored pi lets beta learn the actions of a data set.
        self_play=shared.QUICK_SELF_PLAY,
        boards=shared.QUICK_BOARDS | {"rbi.policy_weight": 0.005},
        atari100k={"replay_ratio": 12.0, "random_shift": 2},
    ),
}

"""What an on-policy trainer does around its loss: advantages, normalisers and metrics."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.extension import Extension
from rbi.algorithms.on_policy.actions import ActionDistribution
from rbi.algorithms.on_policy.rollout import Rollout
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.interfaces import OBSERVATION, Arrays, Batch, Progress, Tensors
from rbi.networks.inputs import RunningMoments
from rbi.networks.network import Network
from rbi.ops.returns import gae, vtrace


@dataclass(frozen=True)
class PolicySteps:
    """What a user's `loss` is given, each [T, B, ...]. See docs/how-to/own-algorithm.md."""

    outputs: Tensors
    action: Tensor
    log_prob: Tensor
    log_ratio: Tensor
    entropy: Tensor
    advantage: Tensor
    value: Tensor
    target: Tensor
    loss: Tensor


class OnPolicyTrainer(BaseTrainer):
    """Owns the network and the normalisers. ppo.py adds the update."""

    def __init__(
        self,
        settings: OnPolicySettings,
        network: Network,
        actions: ActionDistribution,
        extension: Extension | None,
    ) -> None:
        self._settings, self._network = settings, network
        self._actions, self._extension = actions, extension
        self._return_moments = RunningMoments(()).to(network.hardware.device)
        self._optimiser = Optimiser(network, settings.optimiser)
        self.published = nn.ModuleDict({"network": network, "returns": self._return_moments})
        self.saved = {"weights": self.published, "optimiser": self._optimiser}

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        """Do nothing: the normaliser must stay as the actors had it until after the update."""

    @torch.no_grad()
    def _estimate_advantages(self, batch: Batch) -> Rollout:
        """Compute GAE or V-trace, from the values that the newest weights give."""
        settings, valid, old_log_prob = self._settings, batch.valid, batch.extras["log_prob"]
        outputs = self._network(self._network.prepare(batch.inputs), batch.hidden_state)
        value = outputs["value"][..., 0]
        reward, ends = shape_rewards(
            self._normalised_rewards(batch), batch.terminated, batch.life_lost, settings.reward
        )
        steps = (reward, ends, valid, value, settings.discount, settings.gae_lambda)
        if settings.v_trace:
            acted_on = slice_time(outputs, 0, len(valid))
            log_prob, _ = self._actions.log_prob_and_entropy(acted_on, batch.action)
            ratio = (log_prob - old_log_prob).exp()
            advantage, value_target = vtrace(*steps, ratio)
        else:
            advantage, value_target = gae(*steps)
        if not settings.baseline:
            advantage = (advantage + value[:-1]) * valid
        if settings.v_trace and settings.objective == "plain":  # The clipped one has its own ratio.
            advantage = advantage * ratio.clamp(max=1)
        return Rollout(
            inputs=slice_time(self._network.select_inputs(batch.inputs), 0, len(valid)),
            action=batch.action if batch.action.is_floating_point() else batch.action.long(),
            valid=valid,
            old_log_prob=old_log_prob,
            old_value=value[:-1],
            advantage=advantage,
            value_target=value_target,
            hidden_state=batch.hidden_state,
        )

    def _normalised_rewards(self, batch: Batch) -> Tensor:
        """Return the rewards [T, B], over the running deviation of the discounted return."""
        if not self._settings.normalise_rewards:
            return batch.reward
        returns = self._settings.discount * batch.extras["return_so_far"] + batch.reward
        self._return_moments.add(returns[batch.valid].cpu().numpy())
        return batch.reward / (self._return_moments.variance + 1e-8).sqrt()

    def _update_normaliser(self, rollout: Rollout, progress: Progress) -> None:
        """Add a rollout's observations. Before its update, that would move the ratios from 1."""
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            newest_frames = {
                name: stacks[..., -1][rollout.valid].cpu().numpy()
                for name, stacks in rollout.inputs.items()
                if name.startswith(OBSERVATION)
            }
            self._network.observe(newest_frames)


def update_metrics(rollout: Rollout, history: Sequence[Tensors]) -> dict[str, Tensor]:
    """Average the metrics of an update's gradient steps, and add those of the value function."""
    value, target = rollout.old_value[rollout.valid], rollout.value_target[rollout.valid]
    unexplained = (target - value).var(correction=0) / (target.var(correction=0) + 1e-8)
    means = {name: torch.stack([step[name] for step in history]).mean() for name in history[0]}
    return means | {"value/v": value.mean(), "value/explained": 1 - unexplained}

"""What an on-policy trainer does around its loss: advantages, normalisers and metrics."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.extension.steps import LossSteps
from rbi.algorithms.extension.training import ChangedLoss, Trained, TrainingHooks, leading
from rbi.algorithms.on_policy.actions import ActionDistribution
from rbi.algorithms.on_policy.rollout import Rollout
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.interfaces import OBSERVATION, Arrays, Batch, Progress, Tensors
from rbi.networks.inputs import RunningMoments
from rbi.networks.network import FEATURES, Network
from rbi.ops.returns import gae, vtrace


@dataclass(frozen=True, kw_only=True)
class OnPolicySteps(LossSteps):
    """What `loss` is given with an on-policy base. `outputs` has `value`, and `logits` for discrete
    parts of the action or `gaussian` for continuous ones."""

    log_prob: Tensor
    """The action's log-probability under the present policy."""
    log_ratio: Tensor
    """That, less its log-probability under the policy that acted."""
    entropy: Tensor
    """The present policy's entropy."""
    advantage: Tensor
    """The advantage, as the policy loss uses it."""
    value: Tensor
    """The state's value."""
    target: Tensor
    """The target of that value."""


class OnPolicyTrainer(BaseTrainer):
    """Owns the network and the normalisers. ppo.py adds the update."""

    def __init__(
        self, settings: OnPolicySettings, actions: ActionDistribution, hooks: TrainingHooks
    ) -> None:
        network: Network = hooks.model
        self._settings, self._actions = settings, actions
        self._network, self._hooks = network, hooks
        self._return_moments = RunningMoments(()).to(network.hardware.device)
        self._optimiser = Optimiser(network, settings.optimiser, hooks.own_parameters())
        hooks.trained = Trained(network=network, optimisers=[self._optimiser])
        self.published = nn.ModuleDict({"network": network, "returns": self._return_moments})
        self.saved = {"weights": self.published, "optimiser": self._optimiser}

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        """Do nothing: the normaliser must stay as the actors had it until after the update."""

    @torch.no_grad()
    def _estimate_advantages(
        self, batch: Batch, settings: OnPolicySettings
    ) -> tuple[Rollout, Tensors]:
        """Compute GAE or V-trace from the newest weights' values, and the rewards' metrics."""
        valid, old_log_prob = batch.valid, batch.extras["log_prob"]
        inputs = self._network.select_inputs(batch.inputs)
        outputs = self._network(self._network.prepare(inputs), batch.hidden_state)
        value = outputs["value"][..., 0]
        reward = self._normalised_rewards(batch, settings)
        reward, ends = shape_rewards(reward, batch.terminated, batch.life_lost, settings.reward)
        rewards = self._hooks.rewards(batch, reward, len(valid))
        estimate: Callable[..., tuple[Tensor, Tensor]] = gae
        if settings.v_trace:
            acted_on = slice_time(outputs, 0, len(valid))
            log_prob, _ = self._actions.log_prob_and_entropy(acted_on, batch.action)
            ratio = (log_prob - old_log_prob).exp()
            estimate = partial(vtrace, ratio=ratio)

        def advantages(reward: Tensor, ends: Tensor, value: Tensor, gamma: float) -> list[Tensor]:
            advantage, target = estimate(reward, ends, valid, value, gamma, settings.gae_lambda)
            return [advantage if settings.baseline else (advantage + value[:-1]) * valid, target]

        advantage, value_target = advantages(rewards.main, ends, value, settings.discount)
        head_targets = {}
        for name, head in self._hooks.extension.value_heads.items():
            head_value = outputs[name][..., 0]
            share, head_targets[name] = advantages(
                rewards.by_value_head[name],
                ends & head.episodic,
                head_value if head.episodic else _across_episodes(head_value, valid),
                head.discount,
            )
            advantage = advantage + head.weight * share
        if settings.v_trace and settings.objective == "plain":  # The clipped one has its own ratio.
            advantage = advantage * ratio.clamp(max=1)
        time, window = torch.broadcast_tensors(*leading(valid, len(valid)))
        return Rollout(
            inputs=slice_time(inputs, 0, len(valid)),
            action=batch.action,
            valid=valid,
            old_log_prob=old_log_prob,
            old_value=value[:-1],
            advantage=advantage,
            value_target=value_target,
            hidden_state=batch.hidden_state,
            head_targets=head_targets,
            index={"time": time, "window": window} if self._hooks.changes("loss") else {},
        ), rewards.metrics

    def _changed_loss(
        self, batch: Batch | None, steps: Rollout, inputs: Tensors, outputs: Tensors, **terms: Any
    ) -> ChangedLoss:
        """Return the loss that a user's hooks make of the `terms` of a minibatch's loss."""
        if batch is None:
            return ChangedLoss(terms["loss"])
        fields = self._hooks.fields(batch, shift=self._settings.random_shift, **steps.index)
        given = OnPolicySteps(
            inputs=inputs, outputs=outputs, features=outputs[FEATURES], **fields, **terms
        )
        return self._hooks.loss(given)

    def _normalised_rewards(self, batch: Batch, settings: OnPolicySettings) -> Tensor:
        """Return the rewards [T, B], over the running deviation of the discounted return."""
        if not settings.normalise_rewards:
            return batch.reward
        returns = settings.discount * batch.extras["return_so_far"] + batch.reward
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


def _across_episodes(value: Tensor, valid: Tensor) -> Tensor:
    """Give each episode's last observation the value [T + 1, B] of the next episode's first."""
    is_last = torch.cat([~valid[:-1] & valid[1:], valid.new_zeros(2, valid.shape[1])])
    return torch.where(is_last, value.roll(-1, dims=0), value)


def update_metrics(rollout: Rollout, history: Sequence[Tensors]) -> dict[str, Tensor]:
    """Average the metrics of an update's gradient steps, and add those of the value function."""
    value, target = rollout.old_value[rollout.valid], rollout.value_target[rollout.valid]
    unexplained = (target - value).var(correction=0) / (target.var(correction=0) + 1e-8)
    means = {name: torch.stack([step[name] for step in history]).mean() for name in history[0]}
    return means | {"value/v": value.mean(), "value/explained": 1 - unexplained}

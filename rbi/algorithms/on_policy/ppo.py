"""PPO (Schulman et al. 2017): several epochs over each batch, with a clipped objective.

With Â the advantage from GAE, standardised within each minibatch, and H the policy's entropy:

    ratio         r = π(a|s) / π_old(a|s)
    policy loss   -min(r·Â, clip(r, 1 - ε, 1 + ε)·Â), or for A2C and REINFORCE -log π(a|s)·Â
    value loss    ½(V(s) - V_target)², where V_target = V_old(s) + the advantage as GAE gave it
    loss          policy loss + value_weight·value loss - entropy_weight·H
"""

from collections.abc import Callable, Mapping
from dataclasses import replace

import torch
from torch import Tensor

from rbi.algorithms.common.schedules import scheduled_values, with_values
from rbi.algorithms.common.spec import BOARD_NETWORK, Preset
from rbi.algorithms.extension.training import TrainingHooks
from rbi.algorithms.on_policy.actions import ActionDistribution
from rbi.algorithms.on_policy.rollout import Rollout
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.algorithms.on_policy.trainer import OnPolicyTrainer, update_metrics
from rbi.interfaces import Batch, Progress, Update, never
from rbi.ops.losses import clipped_policy_loss, clipped_value_loss, standardised, td_loss


class PPOTrainer(OnPolicyTrainer):
    """Estimates a batch's advantages once, and then takes a gradient step on each minibatch."""

    def __init__(
        self, settings: OnPolicySettings, actions: ActionDistribution, hooks: TrainingHooks
    ) -> None:
        super().__init__(settings, actions, hooks)
        self._step = self._network.hardware.compile(self._gradient_step)

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        scheduled = scheduled_values(self._settings, progress)
        settings = with_values(self._settings, scheduled)
        if not batch.action.is_floating_point():
            batch = replace(batch, action=batch.action.long())
        (rollout, reward_metrics), history = self._estimate_advantages(batch, settings), []
        # The whole batch varies in length, and only a user's loss reads it.
        whole = batch if self._hooks.changes("loss") else None
        lr = settings.optimiser.lr_at(progress)
        for minibatch in rollout.minibatches(settings.epochs, settings.minibatches):
            history.append(self._step(whole, minibatch, scheduled, lr))
            if should_stop():
                break
        self._update_normaliser(rollout, progress)
        return Update({**update_metrics(rollout, history), **reward_metrics})

    def _gradient_step(
        self, batch: Batch | None, steps: Rollout, scheduled: Mapping[str, float], lr: float
    ) -> dict[str, Tensor]:
        self._hooks.outside_the_step("change_rewards")
        loss, metrics = self.loss(batch, steps, with_values(self._settings, scheduled))
        return metrics | {"loss/gradient_norm": self._optimiser.step(loss, lr)}

    def loss(
        self, batch: Batch | None, steps: Rollout, settings: OnPolicySettings
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """Return the mean loss of a minibatch's valid steps [T, B], and its metrics."""
        inputs = self._hooks.inputs(steps.inputs, settings.random_shift)
        outputs = self._network(inputs, steps.hidden_state)
        log_prob, entropy = self._actions.log_prob_and_entropy(outputs, steps.action)
        log_ratio = torch.where(steps.valid, log_prob - steps.old_log_prob, 0)
        advantage, value = steps.advantage, outputs["value"][..., 0]
        if settings.normalise_advantages:
            advantage = standardised(advantage, steps.valid)
        metrics = {"policy/entropy": entropy, "policy/kl": log_ratio.expm1() - log_ratio}
        if settings.objective == "clipped":
            policy_loss = clipped_policy_loss(log_ratio, advantage, settings.clip_range)
            metrics["policy/clipped"] = (log_ratio.expm1().abs() > settings.clip_range).float()
        else:
            policy_loss = -log_prob * advantage
        target = steps.value_target
        value_loss = clipped_value_loss(value, steps.old_value, target, settings.value_clip)
        for name, head_target in steps.head_targets.items():
            value_loss = value_loss + td_loss(outputs[name][..., 0], head_target, huber=False)
        loss = policy_loss + settings.value_weight * value_loss - settings.entropy_weight * entropy

        terms = {"log_prob": log_prob, "log_ratio": log_ratio, "entropy": entropy, "loss": loss}
        terms |= {"advantage": advantage, "value": value, "target": target}
        loss, _, own_metrics = self._changed_loss(batch, steps, inputs, outputs, **terms)
        metrics |= own_metrics
        metrics |= {"loss/policy": policy_loss, "loss/value": value_loss, "loss/total": loss}
        weight = steps.valid / steps.valid.sum()
        return (loss * weight).sum(), {k: (v.detach() * weight).sum() for k, v in metrics.items()}


_ALWAYS = {
    "network.head_hidden": [],
    "network.orthogonal": True,
    "network.output_gain": 0.01,
    "optimiser.eps": 1e-5,
    "optimiser.final_lr_share": 0.0,
    "optimiser.max_grad_norm": 0.5,
}
_IMAGES = _ALWAYS | {"entropy_weight": 0.01, "env.stack": 4, "network.shared_torso": True}
_VECTORS = _ALWAYS | {
    "epochs": 10,
    "normalise_rewards": True,
    "eval_mode": "greedy",
    "network.hidden": [64, 64],
    "network.activation": "tanh",
    "network.normalise": "running",
    "reward.clip": 10.0,
}

_PAPER_IMAGES = _IMAGES | {
    "steps": 10_000_000,
    "clip_range": 0.1,
    "value_clip": 0.1,
    "network.hidden": [512],
    "optimiser.lr": 2.5e-4,
    "actors.count": 4,
    "actors.num_envs": 2,
    "actors.chunk_steps": 128,
    "eval.every": 250_000,
    "log.every": 20_000,
}
_PAPER_VECTORS = _VECTORS | {
    "steps": 1_000_000,
    "batch": 2048,
    "minibatches": 32,
    "value_clip": 0.2,
    "optimiser.lr": 3e-4,
    "actors.count": 1,
    "actors.num_envs": 1,
    "actors.chunk_steps": 2048,
    "eval.every": 50_000,
}
_QUICK_IMAGES = _IMAGES | {
    "steps": 1_000_000,
    "batch": 512,
    "max_policy_lag": 1,
    "network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 4, 2]],
    "network.hidden": [256],
    "network.layer_norm": True,
    "network.normalise": "warmup",
    "network.pixel_gain": 8.0,
    "optimiser.lr": 7e-4,
    "actors.num_envs": 8,
    "actors.chunk_steps": 32,
    "eval.every": 100_000,
}
_QUICK_VECTORS = _VECTORS | {
    "steps": 200_000,
    "batch": 1024,
    "optimiser.lr": 1e-3,
    "actors.num_envs": 16,
    "actors.chunk_steps": 32,
    "eval.every": 20_000,
}

QUICK = Preset(_QUICK_IMAGES, _QUICK_VECTORS)
"""What the `quick` presets of all on-policy algorithms start from."""
_OWN_QUICK_VECTORS = {
    "steps": 500_000,
    "gae_lambda": 0.98,
    "entropy_weight": 0.01,
    "optimiser.lr": 2e-3,
}
_SELF_PLAY = {
    "epochs": 4,
    "gae_lambda": 0.5,
    "entropy_weight": 0.3,
    "normalise_rewards": False,
    "optimiser.lr": 1e-3,
    "network.hidden": [256, 256, 256],
    "network.activation": "relu",
    "network.layer_norm": True,
    "network.normalise": "never",
}
_BOARDS = BOARD_NETWORK | {
    "value_weight": 2.0,
    "max_policy_lag": 1,
    "optimiser.lr": 2e-3,
    "network.shared_torso": True,
    "actors.num_envs": 64,
    "actors.chunk_steps": 16,
}
_COOPERATIVE = {
    "steps": 2_000_000,
    "discount": 0.95,
    "gae_lambda": 0.8,
    "epochs": 5,
    "optimiser.lr": 1e-3,
    "network.hidden": [128, 128],
    "network.activation": "relu",
    "eval.every": 100_000,
    "eval.episodes": 100,
}

PRESETS = {
    "paper": Preset(_PAPER_IMAGES, _PAPER_VECTORS),
    "quick": replace(
        QUICK.override(vectors=_OWN_QUICK_VECTORS),
        self_play=_SELF_PLAY,
        boards=_BOARDS,
        cooperative=_COOPERATIVE,
    ),
}

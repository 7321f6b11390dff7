"""The update of all actor-critics. ddpg.py and sac.py state its equations."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from rbi.algorithms.actor_critic import parameter_noise
from rbi.algorithms.actor_critic.model import LOG_STD, MEAN, Model
from rbi.algorithms.actor_critic.settings import ActorCriticSettings, EntropySettings
from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.extension import Extension
from rbi.interfaces import Arrays, Batch, Progress, Tensors, Update, never
from rbi.networks.noise import forked_rng, forked_seed, sampling
from rbi.ops.continuous import lowest, pooled, saturation, smoothed, squashed_gaussian, truncated
from rbi.ops.distributional import ValueDistribution
from rbi.ops.returns import n_step_return


@dataclass(frozen=True, kw_only=True)
class CriticSteps:
    """What a user's `loss` is given, each [C, B, ...]. See docs/how-to/own-algorithm.md."""

    outputs: Tensors
    value: Tensor
    target: Tensor
    loss: Tensor


class ActorCriticTrainer(BaseTrainer):
    """Fits C critics to an n-step TD target, and then trains the policy to maximise their value."""

    def __init__(self, model: Model, extension: Extension | None) -> None:
        self._model, self._extension = model, extension
        self._critic_optimiser = Optimiser(model.critics, model.settings.optimiser)
        self._actor_optimiser = Optimiser(model.actor, model.settings.optimiser)
        self._targets: dict[str, TargetNetwork[Any]] = {"critics": TargetNetwork(model.critics)}
        if not model.settings.has_entropy:
            self._targets["actor"] = TargetNetwork(model.actor)
        self.published = model
        self.saved = {
            "online": model,
            "critic_optimiser": self._critic_optimiser,
            "actor_optimiser": self._actor_optimiser,
            **{f"target_{name}": target.network for name, target in self._targets.items()},
        }

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        settings = current_settings(self._model.settings, progress)
        if self._extension:
            self._extension.follow_schedules(progress)
        lr = settings.optimiser.lr_at(progress)
        both = self._model.actor.prepare(batch.inputs, settings.random_shift)
        inputs, next_inputs = slice_time(both, 0, 1), slice_time(both, 1, 2)
        with sampling(forked_rng() if settings.value.kind == "implicit" else None):
            td_target = self.td_target(batch, next_inputs, settings)
            metrics, priority = self._train_critics(batch, inputs, td_target, settings, lr)
            if progress.updates % settings.policy.update_every == 0:
                metrics |= self._train_policy(inputs, settings, lr)
                for target in self._targets.values():
                    target.update(settings.target_rate)
        # Even if the run has no parameter noise, since actors may join with their own exploration.
        if progress.updates % parameter_noise.ADAPT_EVERY == 0:
            gap = parameter_noise.adapt(
                self._model, inputs, settings.exploration.scale, forked_seed()
            )
            metrics |= {"policy/noise_gap": gap} if "parameter" in settings.noise_kinds else {}
        return Update(metrics, priority if settings.replay.draw == "prioritised" else None)

    @torch.no_grad()
    def td_target(
        self, batch: Batch, next_inputs: Tensors, settings: ActorCriticSettings
    ) -> ValueDistribution:
        """Return the TD target [B, N], which bootstraps from `next_inputs` [1, B, ...]."""
        critics = settings.critics
        actor = self._targets["actor"].network if "actor" in self._targets else self._model.actor
        action, log_prob = _sample_action(actor(next_inputs))
        if critics.smoothing:
            noise = critics.smoothing * torch.randn_like(action)
            action = smoothed(action, noise, critics.smoothing_limit)
        outputs = self._targets["critics"].network(next_inputs, action)
        # A critic is a Q head with one action.
        values = ValueDistribution(*(v[:, :, 0] for v in self._model.values.distribution(outputs)))
        if critics.drop:
            atoms, probs = truncated(values, critics.drop)
        else:
            atoms, probs = lowest(values) if critics.target == "lowest" else pooled(values)
        if log_prob is not None:
            atoms = atoms - self._temperature(settings.entropy) * log_prob.T
        reward, ends = shape_rewards(
            batch.reward, batch.terminated, batch.life_lost, settings.reward
        )
        n_step = n_step_return(reward, ends, batch.valid, settings.discount, settings.n_step)
        return ValueDistribution(atoms, probs).bellman_backup(n_step.reward[0], n_step.discount[0])

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._model.settings.network.keeps_normalising:
            self._model.actor.observe(new_rows)

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        for target in self._targets.values():
            target.update()

    def _train_critics(
        self,
        batch: Batch,
        inputs: Tensors,
        td_target: ValueDistribution,
        settings: ActorCriticSettings,
        lr: float,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Take the critics' gradient step. Return its metrics, and the new priorities [B]."""
        outputs = self._model.critics(inputs, batch.action[:1])
        value = outputs["q"][..., 0]
        td_target = ValueDistribution(*(part.expand(len(value), -1, -1) for part in td_target))
        only_action = torch.zeros_like(value, dtype=torch.int64)
        loss = self._model.values.loss(outputs, only_action, td_target)
        priority = None
        custom_metrics: Tensors = {}
        if self._extension:
            steps = CriticSteps(outputs=outputs, value=value, target=td_target.mean, loss=loss)
            loss, priority, custom_metrics = self._extension.loss(steps)
        assert batch.weight is not None
        total = (loss.sum(dim=0) * batch.weight**settings.replay.weight_exponent).mean()
        gradient_norm = self._critic_optimiser.step(total, lr)
        with torch.no_grad():
            error = (td_target.mean - value).abs()
            per_step = {"loss/q": loss, "value/q": value, "value/td_error": error, **custom_metrics}
            means = torch.stack(list(per_step.values())).mean(dim=(1, 2))
            metrics = dict(zip(per_step, means, strict=True))
            metrics |= {"loss/total": total.detach(), "loss/gradient_norm": gradient_norm}
            priority = error if priority is None else priority.abs()
            return metrics, priority.mean(dim=0) + settings.replay.priority_floor

    def _train_policy(
        self, inputs: Tensors, settings: ActorCriticSettings, lr: float
    ) -> dict[str, Tensor]:
        """Take one gradient step on the policy and the temperature, and return its metrics."""
        outputs = self._model.actor(inputs)
        action, log_prob = _sample_action(outputs)
        total = loss = -self._model.value(inputs, action).mean()
        metrics = {}
        if log_prob is not None:
            entropy, temperature = -log_prob.mean(), self._temperature(settings.entropy)
            total = loss = loss - temperature * entropy
            if settings.entropy.learn:
                excess = entropy.detach() - settings.entropy.target * self._model.actions
                total = loss + self._model.head_weight("log_temperature") * excess
            metrics = {"policy/entropy": entropy.detach(), "policy/temperature": temperature}
        elif cost := settings.policy.saturation_cost:
            total = loss + cost * saturation(outputs[MEAN]).mean()
        gradient_norm = self._actor_optimiser.step(total, lr)
        return metrics | {"loss/policy": loss.detach(), "policy/gradient_norm": gradient_norm}

    def _temperature(self, settings: EntropySettings) -> Tensor:
        learnt = self._model.head_weight("log_temperature").detach()
        return learnt.exp() if settings.learn else torch.full_like(learnt, settings.temperature)


def _sample_action(outputs: Tensors) -> tuple[Tensor, Tensor | None]:
    """Return an action [1, B, A], and its log-density [1, B] unless the policy is deterministic."""
    if LOG_STD not in outputs:
        return outputs[MEAN].tanh(), None
    return squashed_gaussian(outputs[MEAN], outputs[LOG_STD], torch.randn_like(outputs[MEAN]))

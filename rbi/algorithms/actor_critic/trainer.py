"""The update of all actor-critics. ddpg.py and sac.py state its equations."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from typing import Any, NamedTuple

import torch
from torch import Tensor

from rbi.algorithms.actor_critic import parameter_noise
from rbi.algorithms.actor_critic.model import LOG_STD, MEAN, Model
from rbi.algorithms.actor_critic.settings import ActorCriticSettings, EntropySettings
from rbi.algorithms.actor_critic.steps import ActorSteps, CriticSteps
from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import observe_rewards
from rbi.algorithms.common.schedules import scheduled_values, with_values
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.common.transitions import two_ends
from rbi.algorithms.extension.training import ChangedLoss, Returns, Trained, TrainingHooks, leading
from rbi.interfaces import Arrays, Batch, Progress, Tensors, Update, never
from rbi.networks.network import FEATURES
from rbi.networks.noise import sampling
from rbi.ops.continuous import lowest, pooled, saturation, smoothed, squashed_gaussian, truncated
from rbi.ops.distributional import ValueDistribution


class _Targets(NamedTuple):
    """The TD targets [1, B, ...], and what they were computed from."""

    main: ValueDistribution
    by_value_head: Tensors
    reward: Tensor
    discount: Tensor
    next_inputs: Tensors


class ActorCriticTrainer(BaseTrainer):
    """Fits C critics to an n-step TD target, and then trains the policy to maximise their value."""

    def __init__(self, hooks: TrainingHooks) -> None:
        model: Model = hooks.model
        self._model, self._hooks, own = model, hooks, hooks.own_parameters()
        # A user's parameter takes a step with each loss that it is part of.
        self._critic_optimiser = Optimiser(model.critics, model.settings.optimiser, own)
        self._actor_optimiser = Optimiser(model.actor, model.settings.optimiser, own)
        self._targets: dict[str, TargetNetwork[Any]] = {"critics": TargetNetwork(model.critics)}
        if not model.settings.has_entropy:
            self._targets["actor"] = TargetNetwork(model.actor)
        self._scaled_heads = hooks.heads_to_scale(model.critics, self._targets["critics"].network)
        self._step = model.actor.hardware.compile(self._gradient_steps)
        self.published = model
        self.saved = {
            "online": model,
            "critic_optimiser": self._critic_optimiser,
            "actor_optimiser": self._actor_optimiser,
            **{f"target_{name}": target.network for name, target in self._targets.items()},
        }
        hooks.trained = Trained(
            network=model.actor,
            target_network=self._targets["actor"].network if "actor" in self._targets else None,
            critics=model.critics,
            target_critics=self._targets["critics"].network,
            copies=list(self._targets.values()),
            optimisers=[self._critic_optimiser, self._actor_optimiser],
        )

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        scheduled = scheduled_values(self._model.settings, progress)
        settings = with_values(self._model.settings, scheduled)
        trains_policy = progress.updates % settings.policy.update_every == 0
        update = self._step(batch, scheduled, settings.optimiser.lr_at(progress), trains_policy)
        # Even if the run has no parameter noise, since actors may join with their own exploration.
        if progress.updates % parameter_noise.ADAPT_EVERY == 0:
            inputs = self._model.actor.prepare(slice_time(batch.inputs, 0, 1))
            gap = parameter_noise.adapt(self._model, inputs, settings.exploration.scale)
            if "parameter" in settings.noise_kinds:
                return replace(update, metrics={**update.metrics, "policy/noise_gap": gap})
        return update

    def _gradient_steps(
        self, batch: Batch, scheduled: Mapping[str, float], lr: float, trains_policy: bool
    ) -> Update:
        self._hooks.outside_the_step()
        settings = with_values(self._model.settings, scheduled)
        returns = self._hooks.returns(batch, settings, 1)
        both = self._hooks.inputs(two_ends(batch, returns.main.horizon), settings.random_shift)
        inputs, next_inputs = slice_time(both, 0, 1), slice_time(both, 1, 2)
        with sampling(settings.value.kind == "implicit"):
            targets = self.td_targets(returns, next_inputs, settings)
            metrics, priority = self._train_critics(batch, inputs, targets, settings, lr)
            metrics |= returns.metrics
            if trains_policy:
                metrics |= self._train_policy(batch, inputs, settings, lr)
                for target in self._targets.values():
                    target.update(settings.target_rate)
        return Update(metrics, priority if settings.replay.draw == "prioritised" else None)

    @torch.no_grad()
    def td_targets(
        self, returns: Returns, next_inputs: Tensors, settings: ActorCriticSettings
    ) -> _Targets:
        """Return the TD targets, which bootstrap from `next_inputs` [1, B, ...]."""
        critics, actor = settings.critics, self._hooks.trained.target_network or self._model.actor
        action, log_prob = _sample_action(actor(next_inputs))
        if settings.schedule.get("critics.smoothing") or critics.smoothing:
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
        reward, discount, _ = returns.main
        main = ValueDistribution(atoms[None], probs[None]).bellman_backup(reward, discount)
        by_head = {
            name: one.reward + one.discount * outputs[name][..., 0].mean(dim=0)
            for name, one in returns.by_value_head.items()
        }
        return _Targets(main, by_head, reward, discount, next_inputs)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._model.settings.network.keeps_normalising:
            self._model.actor.observe(new_rows)
        observe_rewards(new_rows, self._model.settings.reward, self._scaled_heads)

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        for target in self._targets.values():
            target.update()

    def _train_critics(
        self,
        batch: Batch,
        inputs: Tensors,
        targets: _Targets,
        settings: ActorCriticSettings,
        lr: float,
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Take the critics' gradient step. Return its metrics, and the new priorities [B]."""
        outputs = self._model.critics(inputs, batch.action[:1])
        value, td_target = outputs["q"][..., 0], targets.main
        loss, priority, custom_metrics = ChangedLoss(self._critic_loss(outputs, td_target))
        if self._hooks.changes("change_target", "value_heads", "loss"):
            steps = CriticSteps(
                **self._step_fields(batch, inputs, outputs),
                next_inputs=targets.next_inputs,
                reward=targets.reward,
                discount=targets.discount,
                target_distribution=td_target,
                loss=loss,
            )
            steps = self._hooks.target(steps, self._towards)
            loss, td_target = steps.loss, steps.target_distribution
            for name, head_target in targets.by_value_head.items():
                loss = loss + 0.5 * (outputs[name][..., 0] - head_target).square()
            loss, priority, custom_metrics = self._hooks.loss(replace(steps, loss=loss))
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

    def _critic_loss(self, outputs: Tensors, td_target: ValueDistribution) -> Tensor:
        """Return each critic's loss [C, B] against one TD target [1, B, N]."""
        only_action = torch.zeros_like(outputs["q"][..., 0], dtype=torch.int64)
        for_each = (part.expand(len(only_action), -1, -1) for part in td_target)
        return self._model.values.loss(outputs, only_action, ValueDistribution(*for_each))

    def _towards(self, steps: CriticSteps, td_target: ValueDistribution) -> CriticSteps:
        loss = self._critic_loss(steps.outputs, td_target)
        return replace(steps, target_distribution=td_target, loss=loss)

    def _step_fields(self, batch: Batch, inputs: Tensors, outputs: Tensors) -> dict[str, Any]:
        shift = self._model.settings.random_shift
        fields = self._hooks.fields(batch, *leading(batch.valid, 1), shift)
        return fields | {"inputs": inputs, "outputs": outputs, "features": outputs[FEATURES]}

    def _train_policy(
        self, batch: Batch, inputs: Tensors, settings: ActorCriticSettings, lr: float
    ) -> dict[str, Tensor]:
        """Take one gradient step on the policy and the temperature, and return its metrics."""
        outputs = self._model.actor(inputs)
        action, log_prob = _sample_action(outputs)
        value = self._model.value(inputs, action, self._hooks.extension.value_heads)
        loss, metrics = -value, {}
        if log_prob is not None:
            entropy, temperature = -log_prob.detach().mean(), self._temperature(settings.entropy)
            loss = loss + temperature * log_prob
            metrics = {"policy/entropy": entropy, "policy/temperature": temperature}
        loss = loss / self._model.value_scale
        if self._hooks.changes("change_policy_loss"):
            given = self._step_fields(batch, inputs, outputs)
            steps = ActorSteps(
                **given, policy_action=action, log_prob=log_prob, value=value, loss=loss
            )
            loss, _, own = self._hooks.loss(steps, "change_policy_loss")
            metrics |= {name: values.mean() for name, values in own.items()}
        total = loss = loss.mean()
        if log_prob is not None and settings.entropy.learn:
            excess = entropy - settings.entropy.target * self._model.actions
            total = loss + self._model.head_weight("log_temperature") * excess
        elif log_prob is None and (cost := settings.policy.saturation_cost):
            total = loss + cost * saturation(outputs[MEAN]).mean()
        gradient_norm = self._actor_optimiser.step(total, lr)
        return metrics | {"loss/policy": loss.detach(), "policy/gradient_norm": gradient_norm}

    def _temperature(self, settings: EntropySettings) -> Tensor:
        """Return the temperature, in the units of the rewards."""
        learnt = self._model.head_weight("log_temperature").detach()
        if settings.learn:
            return learnt.exp() * self._model.value_scale
        return torch.zeros_like(learnt) + settings.temperature


def _sample_action(outputs: Tensors) -> tuple[Tensor, Tensor | None]:
    """Return an action [1, B, A], and its log-density [1, B] unless the policy is deterministic."""
    if LOG_STD not in outputs:
        return outputs[MEAN].tanh(), None
    return squashed_gaussian(outputs[MEAN], outputs[LOG_STD], torch.randn_like(outputs[MEAN]))

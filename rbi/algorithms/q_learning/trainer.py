"""The trainer of all Q-learners: it turns a rule's losses into a gradient step and priorities."""

from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.ema import TargetNetwork, WeightEMA
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import observe_rewards
from rbi.algorithms.common.schedules import scheduled_values, with_values
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.common.transitions import two_ends
from rbi.algorithms.extension.training import ChangedLoss, Trained, TrainingHooks, leading
from rbi.algorithms.q_learning.batch import QBatch, burn_in, padded, unroll
from rbi.algorithms.q_learning.rule import QLoss, QRule
from rbi.algorithms.q_learning.settings import QSettings
from rbi.algorithms.q_learning.steps import QSteps
from rbi.interfaces import Arrays, Batch, BatchSpec, Preprocess, Progress, Tensors, Update, never
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import FEATURES, Network
from rbi.networks.noise import sampling, seeded_generator
from rbi.ops.distributional import ValueDistribution
from rbi.ops.values import expected_value, of_action

_HOOKS_BEFORE_THE_LOSS = ("before_update", "after_update", "change_inputs", "change_rewards")


class QTrainer(BaseTrainer):
    """Owns the online and the target network, and takes one gradient step for each batch."""

    def __init__(
        self, rule: QRule, joint: JointActions, batch_spec: BatchSpec, hooks: TrainingHooks
    ) -> None:
        network: Network = hooks.model
        self._rule_type, self._settings, self._joint = type(rule), rule.settings, joint
        self._batch_spec, self._hooks = batch_spec, hooks
        self._online, self._target = network, TargetNetwork(network)
        self._optimiser = Optimiser(network, rule.settings.optimiser, hooks.own_parameters())
        self._average = WeightEMA(network, rule.settings.average_over)
        self._scaled_heads = hooks.heads_to_scale(network, self._target.network)
        self._step = network.hardware.compile(self._gradient_step)
        self._seed = torch.initial_seed()
        # Then a thread can do it during earlier updates. A user's hooks never run in a thread.
        self._preprocesses_apart = (
            network.spaces.has_images
            and network.hardware.device.type == "cpu"
            and not hooks.changes(*_HOOKS_BEFORE_THE_LOSS)
        )
        self.saved = {
            "online": network,
            "target": self._target.network,
            "average": self._average,
            "optimiser": self._optimiser,
        }
        hooks.trained = Trained(
            network=network,
            target_network=self._target.network,
            copies=[self._target, self._average],
            optimisers=[self._optimiser],
        )

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        scheduled = scheduled_values(self._settings, progress)
        settings = with_values(self._settings, scheduled)
        if progress.updates % settings.target_every == 0:
            self._target.update()
        if self._preprocesses_apart and not batch.preprocessed:
            batch = self._preprocess_apart(batch, settings, progress.updates)
        rates = settings.optimiser.lr_at(progress), self._average.rate(progress.updates)
        return self._step(batch.preprocessed or batch, scheduled, *rates)

    def _gradient_step(
        self, batch: Batch | QBatch, scheduled: Mapping[str, float], lr: float, average_rate: float
    ) -> Update:
        self._hooks.outside_the_step()
        settings = with_values(self._settings, scheduled)
        rule = self._rule_type(settings, self._hooks.extension.value_heads)
        data = batch if isinstance(batch, QBatch) else self._preprocess(batch, settings)
        weight = self._importance_weight(data, settings.replay.weight_exponent)
        with sampling(settings.is_stochastic):
            result = rule.loss(self._online, data, weight)
            head_errors = _head_errors(rule, data, result)
            td_target, (q_loss, priority, own) = self._changed(rule, data, result, head_errors)
        step_loss = torch.where(data.valid, q_loss * weight + result.weighted_policy_loss, 0)
        loss = step_loss.sum(dim=0).mean()
        gradient_norm = self._optimiser.step(loss, lr)
        self._average.update(average_rate)

        with torch.no_grad():
            q, target = result.outputs["q"], rule.transform.forward(td_target.mean)
            value = torch.where(data.valid, of_action(q, data.action), target)
            td_error = (target - value).abs()
            per_step = {"loss/q": q_loss, "value/q": value, "value/td_error": td_error}
            metrics = _means({**per_step, **result.metrics, **own}, data.valid)
            metrics |= {"loss/total": loss.detach(), "loss/gradient_norm": gradient_norm}
            metrics |= data.reward_metrics
            if not settings.replay.update_priorities or self._batch_spec.on_policy:
                return Update(metrics)
            for name, error in head_errors.items():
                td_error = td_error + (rule.value_heads[name].weight * error).abs()
            if priority is None:
                priority = q_loss if settings.replay.priority_from == "loss" else td_error
            state_value = rule.state_value(q, data.extras)
            return Update(metrics, rule.priority(priority, state_value, data.valid))

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._online.observe(new_rows)
        observe_rewards(new_rows, self._settings.reward, self._scaled_heads)

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        """Return the preprocessing, unless something that it depends on may change until then."""
        if not self._preprocesses_apart:
            return None
        settings, update = self._settings, progress.updates + ahead
        period = settings.target_every
        target_changes = update // period != (progress.updates - 1) // period
        is_scheduled = any(map(settings.schedule.get, ("n_step", "discount")))
        has_statistics = settings.network.keeps_normalising or self._scaled_heads
        if target_changes or is_scheduled or has_statistics:
            return None
        return partial(self._preprocess_apart, settings=settings, update=update)

    def weights(self) -> Tensors:
        return self._online.state_dict() | self._average.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        for part in (self._online, self._target.network, self._average):
            part.load_state_dict(weights)

    def _preprocess_apart(self, batch: Batch, settings: QSettings, update: int) -> Batch:
        """Add the batch's `QBatch`, which is the same whenever and wherever it is made."""
        generator = None
        if settings.is_stochastic or settings.random_shift:
            rng = np.random.default_rng([self._seed, update])
            generator = seeded_generator(rng, batch.valid.device)
        return replace(batch, preprocessed=self._preprocess(batch, settings, generator))

    @torch.no_grad()
    def _preprocess(
        self, batch: Batch, settings: QSettings, generator: torch.Generator | None = None
    ) -> QBatch:
        """Compute the network's inputs, the n-step returns and the target network's outputs."""
        spec, target, start = self._batch_spec, self._target.network, self._batch_spec.burn_in
        raw = replace(
            batch,
            inputs={name: values[start:] for name, values in batch.inputs.items()},
            action=self._joint.index(batch.action).long(),
        )
        raw = padded(raw, spec.n_step) if spec.on_policy else raw
        length = len(raw.valid) - spec.n_step
        (reward, discount, horizon), head_returns, metrics = self._hooks.returns(
            raw, settings, length
        )
        observations = batch.inputs if spec.unrolled else two_ends(batch, horizon)
        inputs = self._hooks.inputs(observations, settings.random_shift, generator)
        data = QBatch(
            burn_in_inputs=slice_time(inputs, 0, start) if start else {},
            inputs=slice_time(inputs, start, start + length),
            next_inputs=slice_time(inputs, start + length, start + length + settings.n_step),
            action=raw.action[:length],
            valid=raw.valid[:length],
            reward=reward,
            discount=discount,
            bootstrap_index=torch.arange(length, device=horizon.device)[:, None] + horizon,
            extras=slice_time(raw.extras, 0, length),
            next_target_outputs={},
            head_returns=head_returns,
            reward_metrics=metrics,
            raw=raw,
        )
        with sampling(settings.is_stochastic, generator):
            if spec.unrolled:
                _, outputs = unroll(target, data, burn_in(target, data), with_next=True)
            else:
                outputs = target(data.next_inputs)
        return replace(data, next_target_outputs=outputs)

    @staticmethod
    def _importance_weight(data: QBatch, exponent: float) -> Tensor:
        """Return the weight [B] of each window's loss, which is a sum over its steps.

        On-policy rollouts vary in length, so their weights make the loss a mean over all steps.
        """
        if data.raw.weight is None:
            windows = data.valid.shape[1]
            return (windows / data.valid.sum()).expand(windows)
        return data.raw.weight**exponent

    def _changed(
        self, rule: QRule, data: QBatch, result: QLoss, head_errors: Tensors
    ) -> tuple[ValueDistribution, ChangedLoss]:
        """Return the TD target and the loss [L, B], as a user's hooks leave them."""
        if not self._hooks.changes("change_target", "value_heads", "loss"):
            return result.td_target, ChangedLoss(result.q_loss)
        indices = leading(data.valid, len(data.valid))
        steps = QSteps(
            **self._hooks.fields(data.raw, *indices, self._settings.random_shift),
            inputs=data.inputs,
            outputs=result.outputs,
            features=result.outputs[FEATURES],
            reward=data.reward,
            discount=data.discount,
            target_distribution=result.td_target,
            loss=result.q_loss,
            _rule=rule,
            _batch=data,
            _result=result,
        )
        steps = self._hooks.target(steps, QSteps._towards)
        loss = steps.loss + sum(0.5 * error.square() for error in head_errors.values())
        return steps.target_distribution, self._hooks.loss(replace(steps, loss=loss))


def _head_errors(rule: QRule, data: QBatch, result: QLoss) -> dict[str, Tensor]:
    """Return the TD error [L, B] of each further value head, under the base's next policy."""
    errors = {}
    for name, (reward, discount, _) in data.head_returns.items():
        next_pi = rule.next_policy(data, result.next_outputs)
        target = reward + discount * expected_value(next_pi, data.next_target_outputs[name])
        errors[name] = target - of_action(result.outputs[name], data.action)
    return errors


def _means(per_step: Tensors, valid: Tensor) -> dict[str, Tensor]:
    """Average each metric [L, B] over the valid steps."""
    sums = torch.where(valid, torch.stack(list(per_step.values())), 0).sum(dim=(1, 2))
    return dict(zip(per_step, sums / valid.sum(), strict=True))

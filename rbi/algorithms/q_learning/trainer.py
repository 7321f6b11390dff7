"""The trainer of all Q-learners: it turns a rule's losses into a gradient step and priorities."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.ema import TargetNetwork, WeightEMA
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.schedules import current_settings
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
from rbi.networks.noise import forked_rng, sampling
from rbi.ops.distributional import ValueDistribution
from rbi.ops.values import expected_value, of_action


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
        self._seed = torch.initial_seed()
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
        settings = current_settings(self._settings, progress)
        rule = self._rule_type(settings, self._hooks.extension.value_heads)
        if progress.updates % settings.target_every == 0:
            self._target.update()
        batch = batch if batch.preprocessed else self._preprocess(batch, settings, progress.updates)
        data: QBatch = batch.preprocessed
        weight = self._importance_weight(data, settings.replay.weight_exponent)
        with sampling(forked_rng() if settings.is_stochastic else None):
            result = rule.loss(self._online, data, weight)
            head_errors = _head_errors(rule, data, result)
            td_target, (q_loss, priority, own) = self._changed(rule, data, result, head_errors)
        step_loss = torch.where(data.valid, q_loss * weight + result.weighted_policy_loss, 0)
        loss = step_loss.sum(dim=0).mean()
        gradient_norm = self._optimiser.step(loss, settings.optimiser.lr_at(progress))
        self._average.update(progress.updates)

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

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        """Return `_preprocess`, unless something that it depends on may change until then."""
        settings, update = self._settings, progress.updates + ahead
        period = settings.target_every
        target_changes = update // period != (progress.updates - 1) // period
        is_scheduled = any(map(settings.schedule.get, ("n_step", "discount")))
        if target_changes or is_scheduled or settings.network.keeps_normalising:
            return None
        return partial(self._preprocess, settings=settings, update=update)

    def weights(self) -> Tensors:
        return self._online.state_dict() | self._average.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        for part in (self._online, self._target.network, self._average):
            part.load_state_dict(weights)

    @torch.no_grad()
    def _preprocess(self, batch: Batch, settings: QSettings, update: int) -> Batch:
        """Add a `QBatch`: the network's inputs, the n-step returns and the target's outputs."""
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
        # Seeded by the update's number, so that it does not matter when or where this runs.
        is_random = settings.is_stochastic or settings.random_shift
        rng = np.random.default_rng([self._seed, update]) if is_random else None
        observations = batch.inputs if spec.unrolled else two_ends(batch, horizon)
        inputs = self._hooks.inputs(observations, settings.random_shift, rng)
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
        with sampling(rng):
            if spec.unrolled:
                _, outputs = unroll(target, data, burn_in(target, data), with_next=True)
            else:
                outputs = target(data.next_inputs)
        return replace(batch, preprocessed=replace(data, next_target_outputs=outputs))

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

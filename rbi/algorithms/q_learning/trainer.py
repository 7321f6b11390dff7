"""The trainer of all Q-learners: it turns a rule's losses into a gradient step and priorities."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.ema import TargetNetwork, WeightEMA
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.tensor_dict import slice_time
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.algorithms.extension import Extension
from rbi.algorithms.q_learning.batch import QBatch, burn_in, padded, unroll
from rbi.algorithms.q_learning.rule import QLoss, QRule
from rbi.interfaces import Arrays, Batch, BatchSpec, Preprocess, Progress, Tensors, Update, never
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import Network
from rbi.networks.noise import forked_rng, sampling
from rbi.ops.values import of_action


@dataclass(frozen=True, kw_only=True)
class QSteps:
    """What a user's `loss` is given, each [L, B, ...]. See docs/how-to/own-algorithm.md."""

    outputs: Tensors
    next_outputs: Tensors
    next_target_outputs: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    value: Tensor
    target: Tensor
    loss: Tensor

    @property
    def later(self) -> Tensors:
        """An alias of `next_outputs`."""
        return self.next_outputs

    @property
    def target_later(self) -> Tensors:
        """An alias of `next_target_outputs`."""
        return self.next_target_outputs


class QTrainer(BaseTrainer):
    """Owns the online and the target network, and takes one gradient step for each batch."""

    def __init__(
        self,
        rule: QRule,
        network: Network,
        joint: JointActions,
        batch_spec: BatchSpec,
        extension: Extension | None,
    ) -> None:
        self._rule, self._settings, self._joint = rule, rule.settings, joint
        self._batch_spec, self._extension = batch_spec, extension
        self._online, self._target = network, TargetNetwork(network)
        self._optimiser = Optimiser(network, rule.settings.optimiser)
        self._average = WeightEMA(network, rule.settings.average_over)
        self._next_heads = list(network.heads) if extension else rule.next_heads
        self._seed = torch.initial_seed()
        self.saved = {
            "online": network,
            "target": self._target.network,
            "average": self._average,
            "optimiser": self._optimiser,
        }

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        settings = current_settings(self._settings, progress)
        rule = type(self._rule)(settings)
        if progress.updates % settings.target_every == 0:
            self._target.update()
        data: QBatch = batch.preprocessed or self._preprocess(batch, progress.updates).preprocessed
        weight = self._importance_weight(data, settings.replay.weight_exponent)
        with sampling(forked_rng() if settings.is_stochastic else None):
            result = rule.loss(self._online, data, weight, self._next_heads)
        steps = self._steps(data, result)

        q_loss, priority = steps.loss, None
        custom_metrics: Tensors = {}
        if self._extension:
            self._extension.follow_schedules(progress)
            q_loss, priority, custom_metrics = self._extension.loss(steps)
        step_loss = torch.where(data.valid, q_loss * weight + result.weighted_policy_loss, 0)
        loss = step_loss.sum(dim=0).mean()
        gradient_norm = self._optimiser.step(loss, settings.optimiser.lr_at(progress))
        self._average.update(progress.updates)

        with torch.no_grad():
            td_error = steps.target - steps.value
            per_step = {"loss/q": q_loss, "value/q": steps.value, "value/td_error": td_error.abs()}
            metrics = _means({**per_step, **result.metrics, **custom_metrics}, data.valid)
            metrics |= {"loss/total": loss.detach(), "loss/gradient_norm": gradient_norm}
            if not settings.replay.update_priorities or self._batch_spec.on_policy:
                return Update(metrics)
            if priority is None:
                priority = q_loss if settings.replay.priority_from == "loss" else td_error
            value = rule.state_value(steps.outputs["q"], data.extras)
            return Update(metrics, rule.priority(priority, value, data.valid))

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._online.observe(new_rows)

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        """Return `_preprocess`, unless the target network or the normaliser changes until then."""
        update, period = progress.updates + ahead, self._settings.target_every
        target_changes = update // period != (progress.updates - 1) // period
        if target_changes or self._settings.network.keeps_normalising:
            return None
        return partial(self._preprocess, update=update)

    def weights(self) -> Tensors:
        return self._online.state_dict() | self._average.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        for part in (self._online, self._target.network, self._average):
            part.load_state_dict(weights)

    @torch.no_grad()
    def _preprocess(self, batch: Batch, update: int) -> Batch:
        """Add a `QBatch`: the network's inputs, the n-step returns and the target's outputs."""
        settings, spec, target = self._settings, self._batch_spec, self._target.network
        # Seeded by the update's number, so that it does not matter when or where this runs.
        is_random = settings.is_stochastic or settings.random_shift
        rng = np.random.default_rng([self._seed, update]) if is_random else None
        inputs = self._online.prepare(batch.inputs, settings.random_shift, rng)
        raw = padded(batch, spec.n_step) if spec.on_policy else batch
        reward, discount, horizon = self._rule.n_step_return(raw)
        length, start = len(reward), spec.burn_in
        data = QBatch(
            burn_in_inputs=slice_time(inputs, 0, start) if start else {},
            inputs=slice_time(inputs, start, start + length),
            next_inputs=slice_time(inputs, start + length, start + length + spec.n_step),
            action=self._joint.index(raw.action[:length]).long(),
            valid=raw.valid[:length],
            reward=reward,
            discount=discount,
            bootstrap_index=torch.arange(length, device=horizon.device)[:, None] + horizon,
            extras=slice_time(raw.extras, 0, length),
            next_target_outputs={},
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

    def _steps(self, data: QBatch, result: QLoss) -> QSteps:
        """Collect each step's value and TD target, in the units of the network."""
        target = self._rule.transform.forward(result.td_target.mean)
        return QSteps(
            outputs=result.outputs,
            next_outputs=result.next_outputs,
            next_target_outputs=data.next_target_outputs,
            action=data.action,
            reward=data.reward,
            discount=data.discount,
            value=torch.where(data.valid, of_action(result.outputs["q"], data.action), target),
            target=target,
            loss=result.q_loss,
        )


def _means(per_step: Tensors, valid: Tensor) -> dict[str, Tensor]:
    """Average each metric [L, B] over the valid steps."""
    sums = torch.where(valid, torch.stack(list(per_step.values())), 0).sum(dim=(1, 2))
    return dict(zip(per_step, sums / valid.sum(), strict=True))

"""How a Q-learner learns."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.ema import WeightEMA
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.common.tensor_dict import slice_time, strip_prefix, with_prefixes
from rbi.algorithms.extension import Algorithm, own_loss
from rbi.algorithms.q_learning.rule import Bootstrap, QRule
from rbi.algorithms.q_learning.sequences import at_places, padded_rollouts, unroll
from rbi.interfaces import HIDDEN_STATE, Arrays, BatchSpec, Progress, Tensors, Update, never
from rbi.networks.network import Network
from rbi.networks.noise import forked_rng, forked_seed, sampling
from rbi.ops.distributional import ValueDistribution
from rbi.ops.returns import NStep
from rbi.ops.values import of_action

_PLACE = "bootstrap_place"


@dataclass(frozen=True, kw_only=True)
class QSteps:
    """What a user's `loss` is given, each [L, B, ...]. See docs/how-to/own-algorithm.md."""

    outputs: Tensors
    later: Tensors
    target_later: Tensors
    action: Tensor
    reward: Tensor
    discount: Tensor
    value: Tensor
    target: Tensor
    loss: Tensor


class QTrainer:
    """Fits Q to the rule's n-step target."""

    def __init__(
        self, rule: QRule, network: Network, batch_spec: BatchSpec, own: Algorithm | None
    ) -> None:
        self._rule, self._settings, self._batch_spec, self._own = (
            rule,
            rule.settings,
            batch_spec,
            own,
        )
        self._online = network
        self._target = self._frozen_copy()
        self._optimiser = Optimiser(network, rule.settings.optimiser)
        self._average = WeightEMA(network, rule.settings.average_over)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._online.observe(new_rows)

    def groundwork(self) -> Callable[[Tensors], Tensors]:
        return partial(self._lay_groundwork, self._target, forked_seed())

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        rule, settings = self._rule, self._settings
        follow_schedules(settings, progress)
        if progress.updates % settings.target_every == 0:
            self._target = self._frozen_copy()  # Groundwork may be reading the old one.
        if _PLACE not in batch:
            batch = self.groundwork()(batch)

        length = len(batch[_PLACE])
        steps = {
            name: values[:length] if values.ndim > 1 else values
            for name, values in batch.items()
            if "." not in name
        }
        valid, steps["weight"] = steps["valid"], self._weight(steps)
        found = self._judge(batch, steps)
        q_loss, priority, own_metrics = (
            own_loss(self._own, found) if self._own else (found.loss, None, {})
        )
        extra_loss, extra_metrics = rule.extra_loss(found.outputs, steps)
        loss = torch.where(valid, q_loss * steps["weight"] + extra_loss, 0).sum(dim=0).mean()
        gradient_norm = self._optimiser.step(loss, progress)
        self._average.add(progress.updates)

        with torch.no_grad():
            error, count = found.target - found.value, valid.sum()
            per_step = {"loss/q": q_loss, "value/q": found.value, "value/td_error": error.abs()}
            per_step |= {**extra_metrics, **own_metrics}
            means = torch.where(valid, torch.stack(list(per_step.values())), 0).sum((1, 2)) / count
            metrics = dict(zip(per_step, means, strict=True))
            metrics |= {"loss/total": loss.detach(), "loss/gradient_norm": gradient_norm}
            if not settings.replay.update_priorities or self._batch_spec.on_policy:
                return Update(metrics)
            if priority is None:
                priority = q_loss if settings.replay.priority_from == "loss" else error
            value = rule.acting_value(found.outputs["q"], steps)
            return Update(metrics, rule.window_priority(priority, value, valid))

    def weights(self) -> Tensors:
        return self._online.state_dict() | self._average.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self._online.load_state_dict(weights)
        self._target.load_state_dict(weights)
        self._average.load_state_dict(weights)

    def state_dict(self) -> Tensors:
        return with_prefixes(
            online=self._online.state_dict(),
            target=self._target.state_dict(),
            average=self._average.state_dict(),
            optimiser=self._optimiser.state_dict(),
        )

    def load_state_dict(self, state: Tensors) -> None:
        self._online.load_state_dict(strip_prefix(state, "online"))
        self._target.load_state_dict(strip_prefix(state, "target"))
        self._average.load_state_dict(strip_prefix(state, "average"))
        self._optimiser.load_state_dict(strip_prefix(state, "optimiser"))

    def _lay_groundwork(self, target: Network, seed: int, batch: Tensors) -> Tensors:
        """Adds the networks' inputs, the n-step sums, and the target network's outputs."""
        rng = np.random.default_rng(seed)  # Its own, since other threads may be here too.
        inputs = self._online.prepare(batch, self._settings.random_shift, rng)
        if self._batch_spec.on_policy:
            batch = padded_rollouts(batch, self._batch_spec.n_step)
        returns = self._rule.n_step(batch)
        horizon = returns.horizon
        place = torch.arange(len(horizon), device=horizon.device)[:, None] + horizon
        with torch.no_grad(), sampling(rng):
            if self._batch_spec.unrolled:
                batch_spec = replace(self._batch_spec, length=len(place))
                later = at_places(
                    unroll(target, inputs, batch.get(HIDDEN_STATE), batch_spec)[1], place
                )
            else:
                later = target(slice_time(inputs, 1, 2))
        parts = with_prefixes(
            inputs=inputs,
            returns=returns._asdict(),
            target=later,
            later=self._rule.values.returns(later)._asdict(),
        )
        return {**batch, **parts, _PLACE: place}

    def _weight(self, steps: Tensors) -> Tensor:
        """Of each window [B]. Fresh ones vary in length, so there the loss is a mean over steps."""
        if self._batch_spec.on_policy:
            return (steps["valid"].shape[1] / steps["valid"].sum()).expand(steps["valid"].shape[1])
        return steps["weight"] ** self._settings.replay.weight_exponent

    def _judge(self, batch: Tensors, steps: Tensors) -> QSteps:
        rule, returns, action = self._rule, NStep(**strip_prefix(batch, "returns")), steps["action"]
        with sampling(forked_rng() if self._settings.is_stochastic else None):
            outputs, online_later = self._evaluate(batch)
        with torch.no_grad():
            later_returns = ValueDistribution(**strip_prefix(batch, "later"))
            later = Bootstrap(
                online_later, strip_prefix(batch, "target"), later_returns, batch[_PLACE]
            )
            goal = rule.bootstrap(later, batch).after(returns.reward, returns.discount)
            target = rule.units.forward(goal.mean)
        return QSteps(
            outputs=outputs,
            later=later.online,
            target_later=later.target,
            action=action.long(),
            reward=returns.reward,
            discount=returns.discount,
            value=torch.where(steps["valid"], of_action(outputs["q"], action), target),
            target=target,
            loss=rule.values.loss(outputs, action, goal),
        )

    def _evaluate(self, batch: Tensors) -> tuple[Tensors, Tensors]:
        """Outputs [L, B, ...] at the trained steps, with gradients, and at bootstrap steps."""
        inputs = strip_prefix(batch, "inputs")
        heads = list(self._online.heads) if self._own else self._rule.online_bootstrap_heads
        if self._batch_spec.unrolled:
            batch_spec = replace(self._batch_spec, length=len(batch[_PLACE]))
            outputs, later = unroll(
                self._online, inputs, batch.get(HIDDEN_STATE), batch_spec, bool(heads)
            )
            return outputs, at_places(later, batch[_PLACE])
        with torch.no_grad():
            later = self._online(slice_time(inputs, 1, 2), heads=heads) if heads else {}
        return self._online(slice_time(inputs, 0, 1)), later

    def _frozen_copy(self) -> Network:
        return copy.deepcopy(self._online).requires_grad_(False).eval()

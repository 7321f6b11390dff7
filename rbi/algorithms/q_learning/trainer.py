"""How a Q-learner learns."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.ema import WeightAverage
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.common.tensor_dict import during, merge, part_of
from rbi.algorithms.extension import Algorithm, own_loss
from rbi.algorithms.q_learning.rule import Bootstrap, QRule
from rbi.algorithms.q_learning.sequences import at_places, padded_rollouts, unroll
from rbi.interfaces import STATE, Arrays, Progress, Tree, Update, Window, unhurried
from rbi.networks.network import Network
from rbi.networks.noise import forked_rng, forked_seed, sampling
from rbi.ops.distributional import Returns
from rbi.ops.returns import NStep
from rbi.ops.values import of_action

_PLACE = "bootstrap_place"


@dataclass(frozen=True, kw_only=True)
class QSteps:
    """What a user's `loss` is given, each [L, B, ...]. docs/extending.md describes them."""

    outputs: Tree
    later: Tree
    target_later: Tree
    action: Tensor
    reward: Tensor
    discount: Tensor
    value: Tensor
    target: Tensor
    loss: Tensor


class QTrainer:
    """Fits Q to the rule's n-step target."""

    def __init__(
        self, rule: QRule, network: Network, window: Window, own: Algorithm | None
    ) -> None:
        self._rule, self._settings, self._window, self._own = rule, rule.settings, window, own
        self._online = network
        self._target = self._frozen_copy()
        self._optimiser = Optimiser(network, rule.settings.optimiser)
        self._average = WeightAverage(network, rule.settings.average_over)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._online.observe(new_rows)

    def groundwork(self) -> Callable[[Tree], Tree]:
        return partial(self._lay_groundwork, self._target, forked_seed())

    def update(
        self, batch: Tree, progress: Progress, hurry: Callable[[], bool] = unhurried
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
            if not settings.replay.update_priorities or self._window.draw == "fresh":
                return Update(metrics)
            if priority is None:
                priority = q_loss if settings.replay.priority_from == "loss" else error
            value = rule.acting_value(found.outputs["q"], steps)
            return Update(metrics, rule.window_priority(priority, value, valid))

    def weights(self) -> Tree:
        return self._online.state_dict() | self._average.state_dict()

    def load_weights(self, weights: Tree) -> None:
        self._online.load_state_dict(weights)
        self._target.load_state_dict(weights)
        self._average.load_state_dict(weights)

    def state_dict(self) -> Tree:
        return merge(
            online=self._online.state_dict(),
            target=self._target.state_dict(),
            average=self._average.state_dict(),
            optimiser=self._optimiser.state_dict(),
        )

    def load_state_dict(self, state: Tree) -> None:
        self._online.load_state_dict(part_of(state, "online"))
        self._target.load_state_dict(part_of(state, "target"))
        self._average.load_state_dict(part_of(state, "average"))
        self._optimiser.load_state_dict(part_of(state, "optimiser"))

    def _lay_groundwork(self, target: Network, seed: int, batch: Tree) -> Tree:
        """Adds the networks' inputs, the n-step sums, and the target network's outputs."""
        rng = np.random.default_rng(seed)  # Its own, since other threads may be here too.
        inputs = self._online.prepare(batch, self._settings.random_shift, rng)
        if self._window.draw == "fresh":
            batch = padded_rollouts(batch, self._window.after)
        returns = self._rule.n_step(batch)
        horizon = returns.horizon
        place = torch.arange(len(horizon), device=horizon.device)[:, None] + horizon
        with torch.no_grad(), sampling(rng):
            if self._window.unrolled:
                window = replace(self._window, length=len(place))
                later = at_places(unroll(target, inputs, batch.get(STATE), window)[1], place)
            else:
                later = target(during(inputs, 1, 2))
        parts = merge(
            inputs=inputs,
            returns=returns._asdict(),
            target=later,
            later=self._rule.values.returns(later)._asdict(),
        )
        return {**batch, **parts, _PLACE: place}

    def _weight(self, steps: Tree) -> Tensor:
        """Of each window [B]. Fresh ones vary in length, so there the loss is a mean over steps."""
        if self._window.draw == "fresh":
            return (steps["valid"].shape[1] / steps["valid"].sum()).expand(steps["valid"].shape[1])
        return steps["weight"] ** self._settings.replay.weight_exponent

    def _judge(self, batch: Tree, steps: Tree) -> QSteps:
        rule, returns, action = self._rule, NStep(**part_of(batch, "returns")), steps["action"]
        with sampling(forked_rng() if self._settings.is_stochastic else None):
            outputs, online_later = self._evaluate(batch)
        with torch.no_grad():
            later_returns = Returns(**part_of(batch, "later"))
            later = Bootstrap(online_later, part_of(batch, "target"), later_returns, batch[_PLACE])
            goal = rule.bootstrap(later, batch).after(returns.reward, returns.discount)
            target = rule.units.of_network(goal.mean)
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

    def _evaluate(self, batch: Tree) -> tuple[Tree, Tree]:
        """Outputs [L, B, ...] at the trained steps, with gradients, and at bootstrap steps."""
        inputs = part_of(batch, "inputs")
        heads = list(self._online.heads) if self._own else self._rule.online_bootstrap_heads
        if self._window.unrolled:
            window = replace(self._window, length=len(batch[_PLACE]))
            outputs, later = unroll(self._online, inputs, batch.get(STATE), window, bool(heads))
            return outputs, at_places(later, batch[_PLACE])
        with torch.no_grad():
            later = self._online(during(inputs, 1, 2), heads=heads) if heads else {}
        return self._online(during(inputs, 0, 1)), later

    def _frozen_copy(self) -> Network:
        return copy.deepcopy(self._online).requires_grad_(False).eval()

"""How a Q-learner learns."""

import copy

import torch
from torch import Tensor
from torch.nn import functional

from rbi.algorithms.optimiser import Optimiser
from rbi.algorithms.q_learning.rule import Bootstrap, QRule
from rbi.algorithms.trees import merge, part_of
from rbi.interfaces import Arrays, Progress, Tree, Update
from rbi.networks.network import Network
from rbi.ops.values import of_action


class QTrainer:
    """Regresses Q on the rule's n-step target."""

    def __init__(self, rule: QRule, network: Network) -> None:
        self._rule, self._settings = rule, rule.settings
        self._online = network
        self._target = copy.deepcopy(network).requires_grad_(False)
        self._optimiser = Optimiser(network, rule.settings.optimiser)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0:
            self._online.observe(new_rows)

    def update(self, batch: Tree, progress: Progress) -> Update:
        rule, settings = self._rule, self._settings
        if progress.updates % settings.target_every == 0:
            self._target.load_state_dict(self._online.state_dict())

        returns = rule.n_step(batch)
        outputs, later = self._evaluate(batch, returns.horizon)
        with torch.no_grad():
            target = returns.reward + returns.discount * rule.bootstrap_value(later, batch)
        steps = {name: values[:1] if values.ndim > 1 else values for name, values in batch.items()}
        taken = of_action(outputs["q"], steps["action"])
        q_loss = self._td_loss(taken, target)
        extra_loss, extra_metrics = rule.extra_loss(outputs, steps)
        loss = (q_loss * batch["weight"] + extra_loss).mean()
        gradient_norm = self._optimiser.step(loss, progress)

        with torch.no_grad():
            error = target - taken
            per_step = {"loss/q": q_loss, "value/q": taken, "value/td_error": error.abs()}
            metrics = {name: v.mean() for name, v in {**per_step, **extra_metrics}.items()}
            metrics |= {"loss/total": loss.detach(), "loss/gradient_norm": gradient_norm}
            if not settings.replay.update_priorities:
                return Update(metrics)
            return Update(metrics, rule.priority(error, rule.acting_value(outputs["q"], steps))[0])

    def weights(self) -> Tree:
        return self._online.state_dict()

    def load_weights(self, weights: Tree) -> None:
        self._online.load_state_dict(weights)
        self._target.load_state_dict(weights)

    def state_dict(self) -> Tree:
        return merge(
            online=self._online.state_dict(),
            target=self._target.state_dict(),
            optimiser=self._optimiser.state_dict(),
        )

    def load_state_dict(self, state: Tree) -> None:
        self._online.load_state_dict(part_of(state, "online"))
        self._target.load_state_dict(part_of(state, "target"))
        self._optimiser.load_state_dict(part_of(state, "optimiser"))

    def _evaluate(self, batch: Tree, horizon: Tensor) -> tuple[Tree, Bootstrap]:
        """Outputs [1, B, ...] at the trained step, with gradients, and at the bootstrap step."""
        inputs = self._online.prepare(batch)
        heads = self._rule.online_bootstrap_heads
        with torch.no_grad():
            later = [part[1:] for part in inputs]
            online = self._online(later, heads) if heads else {}
            bootstrap = Bootstrap(online, self._target(later), horizon)
        return self._online([part[:1] for part in inputs]), bootstrap

    def _td_loss(self, taken: Tensor, target: Tensor) -> Tensor:
        if self._settings.loss == "huber":
            return functional.huber_loss(taken, target, reduction="none")
        return 0.5 * (taken - target).square()

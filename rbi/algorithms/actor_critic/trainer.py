"""How an actor-critic learns."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
from torch import Tensor

from rbi.algorithms.actor_critic import parameter_noise
from rbi.algorithms.actor_critic.model import LOG_STD, MEAN, Model
from rbi.algorithms.common.ema import TargetNetwork
from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.common.tensor_dict import slice_time, strip_prefix, with_prefixes
from rbi.algorithms.extension import Algorithm, own_loss
from rbi.interfaces import Arrays, Progress, Tensors, Update, never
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


class ActorCriticTrainer:
    """Fits the critics to an n-step target, and then moves the policy up their value."""

    def __init__(self, model: Model, own: Algorithm | None) -> None:
        self._model, self._settings, self._own = model, model.settings, own
        self._critic_step = Optimiser(model.critics, model.settings.optimiser)
        self._actor_step = Optimiser(model.actor, model.settings.optimiser)
        self._targets = {"critics": TargetNetwork(model.critics)}
        if not model.settings.has_entropy:
            self._targets["actor"] = TargetNetwork(model.actor)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0 or self._settings.network.keeps_normalising:
            self._model.actor.observe(new_rows)

    def groundwork(self) -> Callable[[Tensors], Tensors]:
        return dict

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        settings = self._settings
        follow_schedules(settings, progress)
        inputs = self._model.actor.prepare(batch, settings.random_shift)
        seen = slice_time(inputs, 0, 1)
        with sampling(forked_rng() if settings.value.kind == "implicit" else None):
            goal = self.goal(batch, slice_time(inputs, 1, 2))
            metrics, priority = self._train_critics(batch, seen, goal, progress)
            if progress.updates % settings.policy.update_every == 0:
                metrics |= self._train_policy(seen, progress)
                for target in self._targets.values():
                    target.follow(settings.target_rate)
        # Also where the run has no use for it, since actors may join with noise of their own.
        if progress.updates % parameter_noise.ADAPT_EVERY == 0:
            gap = parameter_noise.adapt(self._model, seen, forked_seed())
            metrics |= {"policy/noise_gap": gap} if "parameter" in settings.noise_kinds else {}
        return Update(metrics, priority if settings.replay.draw == "prioritised" else None)

    @torch.no_grad()
    def goal(self, batch: Tensors, later: Tensors) -> ValueDistribution:
        """The target [B, M] of a batch, whose inputs to bootstrap from are `later` [1, B, ...]."""
        settings, critics = self._settings, self._settings.critics
        actor = self._targets["actor"].network if "actor" in self._targets else self._model.actor
        action, log_prob = _drawn(actor(later))
        if critics.smoothing:
            noise = critics.smoothing * torch.randn_like(action)
            action = smoothed(action, noise, critics.smoothing_limit)
        outputs = self._targets["critics"].network(later, action)
        each = ValueDistribution(*(part[:, :, 0] for part in self._model.values.returns(outputs)))
        if critics.drop:
            atoms, masses = truncated(each, critics.drop)
        else:
            atoms, masses = lowest(each) if critics.target == "lowest" else pooled(each)
        if log_prob is not None:
            atoms = atoms - self._temperature() * log_prob.T
        reward, ends = shape_rewards(batch, settings.reward)
        summed = n_step_return(reward, ends, batch["valid"], settings.discount, settings.n_step)
        return ValueDistribution(atoms, masses).after(summed.reward[0], summed.discount[0])

    def weights(self) -> Tensors:
        return self._model.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self._model.load_state_dict(weights)
        for target in self._targets.values():
            target.follow(1.0)

    def state_dict(self) -> Tensors:
        return with_prefixes(**{name: part.state_dict() for name, part in self._parts().items()})

    def load_state_dict(self, state: Tensors) -> None:
        for name, part in self._parts().items():
            part.load_state_dict(strip_prefix(state, name))

    def _parts(self) -> dict[str, torch.nn.Module | Optimiser]:
        steps = {"critic_optimiser": self._critic_step, "actor_optimiser": self._actor_step}
        targets = {f"target_{name}": one.network for name, one in self._targets.items()}
        return {"online": self._model, **steps, **targets}

    def _train_critics(
        self, batch: Tensors, seen: Tensors, goal: ValueDistribution, progress: Progress
    ) -> tuple[dict[str, Tensor], Tensor]:
        """Metrics, and priorities [B]."""
        outputs, replay = self._model.critics(seen, batch["action"][:1]), self._settings.replay
        value = outputs["q"][..., 0]
        goal = ValueDistribution(*(part.expand(len(value), -1, -1) for part in goal))
        loss = self._model.values.loss(outputs, torch.zeros_like(value, dtype=torch.int64), goal)
        found = CriticSteps(outputs=outputs, value=value, target=goal.mean, loss=loss)
        loss, priority, own = own_loss(self._own, found) if self._own else (loss, None, {})
        total = (loss.sum(dim=0) * batch["weight"] ** replay.weight_exponent).mean()
        norm = self._critic_step.step(total, progress)
        with torch.no_grad():
            error = (found.target - value).abs()
            per_step = {"loss/q": loss, "value/q": value, "value/td_error": error, **own}
            means = torch.stack(list(per_step.values())).mean(dim=(1, 2))
            metrics = dict(zip(per_step, means, strict=True))
            metrics |= {"loss/total": total.detach(), "loss/gradient_norm": norm}
            priority = error if priority is None else priority.abs()
            return metrics, priority.mean(dim=0) + replay.priority_floor

    def _train_policy(self, seen: Tensors, progress: Progress) -> dict[str, Tensor]:
        action, log_prob = _drawn(outputs := self._model.actor(seen))
        total = loss = -self._model.value(seen, action).mean()
        metrics = {}
        if log_prob is not None:
            entropy, temperature = -log_prob.mean(), self._temperature()
            total = loss = loss - temperature * entropy
            if self._settings.entropy.learn:
                excess = entropy.detach() - self._settings.entropy.target * self._model.actions
                total = loss + self._model.head_weight("log_temperature") * excess
            metrics = {"policy/entropy": entropy.detach(), "policy/temperature": temperature}
        elif cost := self._settings.policy.saturation_cost:
            total = loss + cost * saturation(outputs[MEAN]).mean()
        norm = self._actor_step.step(total, progress)
        return metrics | {"loss/policy": loss.detach(), "policy/gradient_norm": norm}

    def _temperature(self) -> Tensor:
        learnt, entropy = (
            self._model.head_weight("log_temperature").detach(),
            self._settings.entropy,
        )
        return learnt.exp() if entropy.learn else torch.full_like(learnt, entropy.temperature)


def _drawn(outputs: Tensors) -> tuple[Tensor, Tensor | None]:
    """An action [1, B, A], and its log-density [1, B] unless the policy is deterministic."""
    if LOG_STD not in outputs:
        return outputs[MEAN].tanh(), None
    return squashed_gaussian(outputs[MEAN], outputs[LOG_STD], torch.randn_like(outputs[MEAN]))

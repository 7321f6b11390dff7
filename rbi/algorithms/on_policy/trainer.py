"""How an on-policy learner learns."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import torch
from torch import Tensor, nn

from rbi.algorithms.common.optimiser import Optimiser
from rbi.algorithms.common.rewards import shape_rewards
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.common.tensor_dict import slice_time, strip_prefix, with_prefixes
from rbi.algorithms.extension import Algorithm, own_loss
from rbi.algorithms.on_policy.actions import ActionDistribution
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.interfaces import HIDDEN_STATE, OBSERVATION, Arrays, Progress, Tensors, Update, never
from rbi.networks.inputs import RunningMoments
from rbi.networks.network import Network
from rbi.ops.returns import advantages
from rbi.ops.surrogates import clipped_policy_loss, value_loss


@dataclass(frozen=True, kw_only=True)
class PolicySteps:
    """What a user's `loss` is given, each [T, B, ...]. See docs/how-to/own-algorithm.md."""

    outputs: Tensors
    action: Tensor
    log_prob: Tensor
    log_ratio: Tensor
    entropy: Tensor
    advantage: Tensor
    value: Tensor
    target: Tensor
    loss: Tensor


class OnPolicyTrainer:
    """Estimates a batch's advantages once, then makes several passes over it."""

    def __init__(
        self,
        settings: OnPolicySettings,
        network: Network,
        actions: ActionDistribution,
        own: Algorithm | None,
    ) -> None:
        self._settings, self._network, self._actions, self._own = settings, network, actions, own
        self._returns = RunningMoments(()).to(network.hardware.device)
        self._parts = nn.ModuleDict({"network": network, "returns": self._returns})
        self._optimiser = Optimiser(network, settings.optimiser)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        if progress.updates == 0:
            self._network.observe(new_rows)

    def groundwork(self) -> Callable[[Tensors], Tensors]:
        return dict

    def update(
        self, batch: Tensors, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        follow_schedules(self._settings, progress)
        steps, valid = self.with_advantages(batch), batch["valid"]
        seen = slice_time(self._network.seen_in(batch), 0, len(valid))
        history = []
        for part, state in self._minibatches(seen | steps, batch.get(HIDDEN_STATE)):
            inputs = self._network.prepare(part, self._settings.random_shift)
            loss, metrics = self.loss(self._network(inputs, state), part)
            history.append(metrics | {"loss/gradient_norm": self._optimiser.step(loss, progress)})
            if should_stop():
                break
        # Only now, so that the steps are trained on with the normaliser that they were played with.
        if self._settings.network.keeps_normalising and progress.updates > 0:
            stacks = {name: values for name, values in seen.items() if name.startswith(OBSERVATION)}
            self._network.observe({n: v[valid][..., -1].cpu().numpy() for n, v in stacks.items()})

        value, target = steps["value"][valid], steps["target"][valid]
        unexplained = (target - value).var(correction=0) / (target.var(correction=0) + 1e-8)
        means = {name: torch.stack([one[name] for one in history]).mean() for name in history[0]}
        return Update(means | {"value/v": value.mean(), "value/explained": 1 - unexplained})

    @torch.no_grad()
    def with_advantages(self, batch: Tensors) -> dict[str, Tensor]:
        """What the loss needs of each step [T, B, ...]. Values come from the newest weights."""
        settings, valid = self._settings, batch["valid"]
        outputs = self._network(self._network.prepare(batch), batch.get(HIDDEN_STATE))
        outputs.pop(HIDDEN_STATE, None)
        value, ratio = outputs["value"][..., 0], None
        if settings.v_trace:
            log_prob, _ = self._actions.judge(slice_time(outputs, 0, len(valid)), batch["action"])
            ratio = (log_prob - batch["log_prob"]).exp()
        reward, ends = shape_rewards({**batch, "reward": self._scaled(batch)}, settings.reward)
        advantage, target = advantages(
            reward, ends, valid, value, settings.discount, settings.gae_lambda, ratio
        )
        if not settings.baseline:
            advantage = (advantage + value[:-1]) * valid
        if ratio is not None and settings.objective == "plain":
            advantage = advantage * ratio.clamp(max=1)
        played = {name: batch[name] for name in ("valid", "action", "log_prob")}
        return played | {"advantage": advantage, "target": target, "value": value[:-1]}

    def loss(self, outputs: Tensors, steps: Tensors) -> tuple[Tensor, dict[str, Tensor]]:
        """The loss of a minibatch [T, B, ...], over its valid steps, and its metrics."""
        settings, valid = self._settings, steps["valid"]
        log_prob, entropy = self._actions.judge(outputs, steps["action"])
        # Weights, since picking the valid steps out would have the host wait for a GPU.
        log_ratio, count = torch.where(valid, log_prob - steps["log_prob"], 0), valid.sum()
        advantage, share = steps["advantage"], valid / count
        if settings.normalise_advantages:
            centred = advantage - (advantage * share).sum()
            spread = ((centred.square() * valid).sum() / (count - 1).clamp(min=1)).sqrt()
            advantage = torch.where(count > 1, centred / (spread + 1e-8), advantage)
        value, policy_loss = outputs["value"][..., 0], -log_prob * advantage
        per_step = {"policy/entropy": entropy, "policy/kl": log_ratio.expm1() - log_ratio}
        if settings.objective == "clipped":
            policy_loss = clipped_policy_loss(log_ratio, advantage, settings.clip_range)
            per_step["policy/clipped"] = (log_ratio.expm1().abs() > settings.clip_range).float()
        fit = value_loss(value, steps["value"], steps["target"], settings.value_clip)
        loss = policy_loss + settings.value_weight * fit - settings.entropy_weight * entropy
        if self._own:
            found = PolicySteps(
                outputs=outputs,
                action=steps["action"]
                if steps["action"].is_floating_point()
                else steps["action"].long(),
                log_prob=log_prob,
                log_ratio=log_ratio,
                entropy=entropy,
                advantage=advantage,
                value=value,
                target=steps["target"],
                loss=loss,
            )
            loss, _, own_metrics = own_loss(self._own, found)
            per_step |= own_metrics
        per_step |= {"loss/policy": policy_loss, "loss/value": fit, "loss/total": loss}
        with torch.no_grad():
            metrics = {name: (values * share).sum() for name, values in per_step.items()}
        return (loss * share).sum(), metrics

    def weights(self) -> Tensors:
        return self._parts.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self._parts.load_state_dict(weights)

    def state_dict(self) -> Tensors:
        return with_prefixes(weights=self.weights(), optimiser=self._optimiser.state_dict())

    def load_state_dict(self, state: Tensors) -> None:
        self.load_weights(strip_prefix(state, "weights"))
        self._optimiser.load_state_dict(strip_prefix(state, "optimiser"))

    def _scaled(self, batch: Tensors) -> Tensor:
        if not self._settings.normalise_rewards:
            return batch["reward"]
        returns = self._settings.discount * batch["return_so_far"] + batch["reward"]
        self._returns.add(returns[batch["valid"]].cpu().numpy())
        return batch["reward"] / (self._returns.variance + 1e-8).sqrt()

    def _minibatches(
        self, steps: Tensors, state: Tensor | None
    ) -> Iterator[tuple[Tensors, Tensor | None]]:
        """All epochs' shuffled steps [1, N, ...], or with an LSTM whole windows and states."""
        valid, count = steps["valid"], self._settings.minibatches
        places = valid.nonzero() if state is None else valid.any(dim=0).nonzero()
        orders = (places[torch.randperm(len(places))] for _ in range(self._settings.epochs))
        for part in (one for order in orders for one in order.tensor_split(min(count, len(order)))):
            if state is None:
                yield {name: v[part[:, 0], part[:, 1]][None] for name, v in steps.items()}, None
            else:
                yield {name: v[:, part[:, 0]] for name, v in steps.items()}, state[part[:, 0]]

"""How on-policy algorithms act."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.common.tensor_dict import strip_prefix
from rbi.algorithms.extension.acting import ActingHooks
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.on_policy.actions import ActionDistribution
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.interfaces import EXPLORE, HIDDEN_STATE, Array, Arrays, PolicyOutput, Progress, Tensors
from rbi.networks.joint_actions import MAX_JOINT_ACTIONS, JointActions
from rbi.networks.network import Network
from rbi.networks.numpy_step import NumpyStep


class StochasticPolicy:
    """Samples from the policy head, and stores each action's log-probability."""

    def __init__(
        self,
        settings: OnPolicySettings,
        network: Network,
        actions: ActionDistribution,
        mode: str,
        rng: np.random.Generator,
        extension: Extension,
    ) -> None:
        self._run_settings, self._hooks = settings, ActingHooks(extension, mode == EXPLORE)
        self._settings, self._network, self._actions = settings, network.eval(), actions
        self._explores, self._rng = mode == EXPLORE, None if mode == "greedy" else rng
        self._return_variance, self._step = torch.ones(()), NumpyStep(network)

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._network.load_state_dict(strip_prefix(self._hooks.load(weights, progress), "network"))
        self._step.read_statistics()
        self._settings = current_settings(self._run_settings, progress)
        self._return_variance = weights["returns.variance"]

    def initial_state(self, rank: Array) -> Arrays:
        count = len(rank)
        return {
            "return_so_far": np.zeros(count, np.float32),
            **self._network.initial_state(count),
            **self._hooks.initial_state(count),
        }

    @torch.inference_mode()
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        heads = self._actions.heads if self._explores and not self._hooks.keeps_state else None
        outputs, hidden_state = self._step(obs, state, heads)
        _, own_state, stored = self._hooks.observe_step(obs, state, outputs)
        action = self._actions.sample(outputs, self._rng)
        log_prob = self._actions.log_prob(outputs, action)
        extras = {"log_prob": log_prob.numpy(), **stored, **{n: state[n] for n in hidden_state}}
        so_far = self._settings.discount * state["return_so_far"] * ~obs["first"]
        so_far = so_far + obs["last_reward"]
        if self._settings.normalise_rewards:  # Only the actor sees an episode from its start.
            extras["return_so_far"] = so_far
        info, joint = {}, None
        if not self._explores:
            probs = self._actions.probs(outputs)
            info = {"value": outputs["value"][:, 0].numpy(), "policy": probs.numpy()}
            joint = self._joint_probabilities(probs, action)
        next_state = {"return_so_far": so_far, **hidden_state, **own_state}
        return PolicyOutput(action.numpy(), next_state, extras, info, joint)

    def _joint_probabilities(self, probs: Tensor, action: Tensor) -> Array | None:
        """Return the probabilities [E, A] of all combinations of choices, unless too many."""
        spec = self._network.spaces.actions
        if spec.numbers or (joint := JointActions(spec)).count > MAX_JOINT_ACTIONS:
            return None
        if self._rng is None:
            return 1.0 * (np.arange(joint.count) == joint.index(action.numpy())[:, None])
        return joint.product(probs).numpy()

    def modules(self) -> list[nn.Module]:
        return [self._network, self._hooks.exported_modules()]

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        outputs = self._network.run_step(obs, hidden_state)
        result = {"action": self._actions.sample(outputs, None)}
        if choices := self._network.spaces.actions.choices:
            result["probabilities"] = self._actions.probs(outputs)[:, :choices]
        state = {name: outputs[name] for name in (HIDDEN_STATE,) if name in outputs}
        return result | {"value": outputs["value"][:, 0], **state}

    def priorities(self, windows: Arrays) -> None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        scaled = {**steps, "reward": steps["reward"] / (self._return_variance.item() + 1e-8) ** 0.5}
        return rewards_and_discounts(scaled, self._settings.reward, self._settings.discount)

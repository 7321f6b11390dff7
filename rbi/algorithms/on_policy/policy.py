"""How an on-policy learner acts."""

import numpy as np
import torch

from rbi.algorithms.on_policy.actions import ActionModel
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.algorithms.trees import part_of
from rbi.interfaces import Array, Arrays, Decision, Progress, Tree
from rbi.networks.network import Network


class StochasticPolicy:
    """Stores each action's log-probability. With no `rng` it takes the likeliest action."""

    def __init__(
        self,
        settings: OnPolicySettings,
        network: Network,
        actions: ActionModel,
        rng: np.random.Generator | None,
    ) -> None:
        self._settings, self._network, self._actions, self._rng = settings, network, actions, rng

    def load(self, weights: Tree, progress: Progress) -> None:
        self._network.load_state_dict(part_of(weights, "network"))

    def initial_state(self, rank: Array) -> Arrays:
        count = len(rank)
        return {"return_so_far": np.zeros(count, np.float32), **self._network.initial_state(count)}

    @torch.inference_mode()
    def act(self, seen: Arrays, state: Arrays) -> Decision:
        outputs, memory = self._network.step(seen, state, heads=self._actions.heads)
        action = self._actions.choose(outputs, self._rng)
        log_prob, _ = self._actions.judge(outputs, action)
        fields = {"log_prob": log_prob.numpy(), **{name: state[name] for name in memory}}
        so_far = self._settings.discount * state["return_so_far"] * ~seen["first"]
        so_far = so_far + seen["last_reward"]
        if self._settings.normalise_rewards:  # Only the actor sees an episode from its start.
            fields["return_so_far"] = so_far
        return Decision(action.numpy(), {"return_so_far": so_far, **memory}, fields)

    def priorities(self, windows: Arrays) -> None:
        return None

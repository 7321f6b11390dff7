"""Builds an on-policy algorithm from its settings, and lists the family for the registry."""

from collections.abc import Mapping, Sequence
from functools import partial

import numpy as np

from rbi.algorithms.common.spec import AlgorithmSpec, Preset
from rbi.algorithms.extension import Extension
from rbi.algorithms.on_policy import a2c, ppo
from rbi.algorithms.on_policy.actions import action_distribution
from rbi.algorithms.on_policy.policy import StochasticPolicy
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.errors import RbiError
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces, Trainer
from rbi.networks.heads import Head
from rbi.networks.network import Network


class OnPolicy:
    """Any on-policy algorithm: a network with a policy head and a value head."""

    replay: ReplayPlan | None = None
    data: DataPlan | None = None
    policy_type = StochasticPolicy

    def __init__(
        self,
        settings: OnPolicySettings,
        spaces: Spaces,
        stack: int,
        extension: Extension | None = None,
    ) -> None:
        if extension and extension.overrides("policy"):
            raise RbiError(
                f"{extension.base} has to act by the policy that it trains, so {extension.name} "
                "can't have a `policy`. Remove that, or take a Q-learner as its base."
            )
        self._settings, self._spaces, self._stack = settings, spaces, stack
        self._extension = extension
        self._actions = action_distribution(spaces.actions, settings.initial_log_std)
        self.eval_modes: Sequence[str] = (settings.eval_mode,)
        self.batch_spec = BatchSpec(
            batch=settings.batch,
            unrolled=True,
            sampler="fresh",
            max_lag=settings.max_policy_lag,
            whole_episodes=settings.whole_episodes,
        )

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> StochasticPolicy:
        return self.policy_type(self._settings, self._network(hardware), self._actions, mode, rng)

    def trainer(self, hardware: Hardware) -> Trainer:
        network = self._network(hardware)
        return ppo.PPOTrainer(self._settings, network, self._actions, self._extension)

    def _network(self, hardware: Hardware) -> Network:
        heads = self._actions.heads | {"value": partial(Head, outputs=1, gain=1)}
        if self._extension:
            heads = self._extension.add_heads(heads, self._spaces.actions.size)
        return Network(self._spaces, self._stack, self._settings.network, heads, hardware)


def _spec(summary: str, presets: Mapping[str, Preset]) -> AlgorithmSpec:
    return AlgorithmSpec(
        summary, OnPolicySettings, OnPolicy, presets, ("Discrete", "MultiDiscrete", "Box", "Mixed")
    )


SPECS = {
    "ppo": _spec(
        "PPO (Schulman et al. 2017): several epochs over each batch, with a clipped objective.",
        ppo.PRESETS,
    ),
    "reinforce": _spec(
        "REINFORCE (Williams 1992): the policy gradient of whole episodes, less a baseline.",
        a2c.REINFORCE,
    ),
    "a2c": _spec(
        "A2C (after Mnih et al. 2016): one policy-gradient step on each synchronous rollout.",
        a2c.A2C,
    ),
    "a3c": _spec(
        "A3C (Mnih et al. 2016), as asynchronous actors whose lag V-trace corrects.", a2c.A3C
    ),
}

"""Builds an on-policy algorithm from its settings, and lists the family for the registry."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial

import numpy as np

from rbi.algorithms.common.spec import AlgorithmSpec, Preset
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.extension.trainer import extended
from rbi.algorithms.extension.training import TrainingHooks
from rbi.algorithms.on_policy import a2c, ppo
from rbi.algorithms.on_policy.actions import action_distribution
from rbi.algorithms.on_policy.policy import StochasticPolicy
from rbi.algorithms.on_policy.settings import OnPolicySettings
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
        new_extension: Callable[[], Extension] = Extension,
    ) -> None:
        extension = new_extension()
        extension.refuse("policy", "an on-policy base has to act by the policy that it trains.")
        extension.refuse("change_target", "an on-policy base has no TD target. Use `loss`.")
        extension.refuse("change_policy_loss", "it is for actor-critics. Use `loss`.")
        self._settings, self._spaces, self._stack = settings, spaces, stack
        self._new_extension = new_extension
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
        network, extension = self._network(hardware)
        return self.policy_type(self._settings, network, self._actions, mode, rng, extension)

    def trainer(self, hardware: Hardware) -> Trainer:
        hooks = TrainingHooks(partial(self._network, hardware), hardware.device)
        return extended(ppo.PPOTrainer(self._settings, self._actions, hooks), hooks)

    def _network(self, hardware: Hardware) -> tuple[Network, Extension]:
        extension, value_head = self._new_extension(), partial(Head, outputs=1, gain=1)
        heads = self._actions.heads | {"value": value_head}
        heads = extension.add_heads(heads, self._spaces.actions.size, value_head)
        network = Network(self._spaces, self._stack, self._settings.network, heads, hardware)
        return extension.build_modules(network), extension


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

"""A network, a model of its actions and fresh experience, joined into an algorithm."""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rbi.algorithms.extension import Algorithm, with_own_heads
from rbi.algorithms.on_policy.actions import ActionDistribution, CategoricalPolicy, GaussianPolicy
from rbi.algorithms.on_policy.policy import StochasticPolicy
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.algorithms.on_policy.trainer import OnPolicyTrainer
from rbi.errors import RbiError
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces, Trainer
from rbi.networks.heads import Head
from rbi.networks.network import Network


class OnPolicy:
    replay: ReplayPlan | None = None
    data: DataPlan | None = None
    policy_type = StochasticPolicy

    def __init__(
        self, settings: OnPolicySettings, spaces: Spaces, stack: int, own: Algorithm | None = None
    ) -> None:
        if own and type(own).policy is not Algorithm.policy:
            raise RbiError(
                f"{own.base} has to act by the policy that it trains, so {type(own).__name__} "
                "can't have a `policy`. Remove that, or take a Q-learner as its base."
            )
        self._settings, self._spaces, self._stack, self._own = settings, spaces, stack, own
        spec = spaces.actions
        self._actions: ActionDistribution = (
            GaussianPolicy(spec, settings.initial_log_std)
            if spec.kind == "Box"
            else CategoricalPolicy(spec)
        )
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
        return self._trainer(hardware)

    def _trainer(self, hardware: Hardware) -> OnPolicyTrainer:
        return OnPolicyTrainer(self._settings, self._network(hardware), self._actions, self._own)

    def _network(self, hardware: Hardware) -> Network:
        heads = self._actions.heads | {"value": partial(Head, outputs=1, gain=1)}
        heads = with_own_heads(self._own, heads, self._spaces.actions.size)
        return Network(self._spaces, self._stack, self._settings.network, heads, hardware)

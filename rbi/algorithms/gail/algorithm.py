"""GAIL (Ho and Ermon 2016): PPO whose reward is -log(1 - D), for a discriminator D."""

from collections.abc import Callable

import numpy as np

from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.gail.discriminator import Discriminator
from rbi.algorithms.gail.settings import GailSettings
from rbi.algorithms.gail.trainer import GailTrainer
from rbi.algorithms.on_policy import ppo
from rbi.algorithms.on_policy.algorithm import SPECS as ON_POLICY
from rbi.algorithms.on_policy.algorithm import OnPolicy
from rbi.algorithms.on_policy.policy import StochasticPolicy
from rbi.interfaces import Array, Arrays, DataPlan, Hardware, PolicyOutput, Spaces, Trainer


class _RewardFreePolicy(StochasticPolicy):
    """Hides the environment's reward, which would otherwise be an input of an LSTM."""

    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        return super().act({**obs, "last_reward": np.zeros_like(obs["last_reward"])}, state)


def _no_rewards(steps: Arrays) -> tuple[Array, Array]:
    return np.zeros_like(steps["reward"]), np.zeros_like(steps["reward"])


class Gail(OnPolicy):
    """PPO with a discriminator, whose batches also hold steps of a data set."""

    policy_type = _RewardFreePolicy
    _settings: GailSettings

    def __init__(
        self,
        settings: GailSettings,
        spaces: Spaces,
        stack: int,
        new_extension: Callable[[], Extension] = Extension,
    ) -> None:
        super().__init__(settings, spaces, stack, new_extension)
        self.data = DataPlan(**vars(settings.data), validation=0, learnt_rewards=_no_rewards)

    def trainer(self, hardware: Hardware) -> Trainer:
        discriminator = Discriminator(self._settings, self._spaces, self._stack, hardware)
        return GailTrainer(self._settings, super().trainer(hardware), discriminator)


_ALWAYS = {"normalise_rewards": False, "reward.clip": 0.0, "reward.life_ends_return": False}
_PAPER = {
    "batch": 3072,
    "discount": 0.995,
    "gae_lambda": 0.97,
    "discriminator.absorbing": False,
    "actors.chunk_steps": 128,
}
_QUICK = {"discriminator.lr": 1e-3, "discriminator.minibatches": 8}

_SPEC = AlgorithmSpec(
    summary="GAIL (Ho and Ermon 2016): PPO that is rewarded for imitating a data set.",
    settings=GailSettings,
    build=Gail,
    presets={
        "paper": ppo.PRESETS["paper"].override(_ALWAYS | _PAPER),
        "quick": ppo.QUICK.override(_ALWAYS | _QUICK),
    },
    action_kinds=ON_POLICY["ppo"].action_kinds,
)
SPECS = {"gail": _SPEC}

"""GAIL (Ho and Ermon 2016): PPO that is rewarded for looking like a data set."""

import numpy as np

from rbi.algorithms.extension import Algorithm
from rbi.algorithms.gail.discriminator import Discriminator
from rbi.algorithms.gail.settings import GailSettings
from rbi.algorithms.gail.trainer import GailTrainer
from rbi.algorithms.on_policy import ppo
from rbi.algorithms.on_policy.algorithm import OnPolicy
from rbi.algorithms.on_policy.policy import StochasticPolicy
from rbi.algorithms.registry import AlgorithmSpec
from rbi.interfaces import Array, Arrays, DataPlan, Hardware, PolicyOutput, Spaces, Trainer


class _BlindPolicy(StochasticPolicy):
    """An LSTM would otherwise be fed the game's reward."""

    def act(self, seen: Arrays, state: Arrays) -> PolicyOutput:
        return super().act({**seen, "last_reward": np.zeros_like(seen["last_reward"])}, state)


def _no_rewards(steps: Arrays) -> tuple[Array, Array]:
    return np.zeros_like(steps["reward"]), np.zeros_like(steps["reward"])


class Gail(OnPolicy):
    policy_type = _BlindPolicy
    _settings: GailSettings

    def __init__(
        self, settings: GailSettings, spaces: Spaces, stack: int, own: Algorithm | None = None
    ) -> None:
        super().__init__(settings, spaces, stack, own)
        self.data = DataPlan(**vars(settings.data), validation=0, learnt_rewards=_no_rewards)

    def trainer(self, hardware: Hardware) -> Trainer:
        discriminator = Discriminator(self._settings, self._spaces, self._stack, hardware)
        return GailTrainer(self._settings, self._trainer(hardware), discriminator)


_ALWAYS = {"normalise_rewards": False, "reward.clip": 0.0, "reward.life_ends_return": False}
_PAPER = {
    "batch": 3072,
    "discount": 0.995,
    "gae_lambda": 0.97,
    "discriminator.absorbing": False,
    "actors.chunk_steps": 128,
}
_QUICK = {"discriminator.lr": 1e-3, "discriminator.minibatches": 8}

RECIPE = AlgorithmSpec(
    settings=GailSettings,
    build=Gail,
    presets={
        "paper": ppo.RECIPE.presets["paper"].but(_ALWAYS | _PAPER),
        "quick": ppo.RECIPE.presets["quick"].but(_ALWAYS | _QUICK),
    },
    action_kinds=ppo.RECIPE.action_kinds,
)

"""Builds an actor-critic from its settings, and lists the family for the registry."""

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from rbi.algorithms.actor_critic import ddpg, sac
from rbi.algorithms.actor_critic.model import Model
from rbi.algorithms.actor_critic.policy import ActorPolicy
from rbi.algorithms.actor_critic.settings import ActorCriticSettings
from rbi.algorithms.actor_critic.trainer import ActorCriticTrainer
from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.extension.trainer import extended
from rbi.algorithms.extension.training import TrainingHooks
from rbi.interfaces import DataPlan, Hardware, ReplayPlan, Spaces, Trainer


class ActorCritic:
    """Any actor-critic: a policy network and its critics, trained from a replay buffer."""

    data: DataPlan | None = None
    eval_modes: Sequence[str] = ("greedy",)

    def __init__(
        self,
        settings: ActorCriticSettings,
        spaces: Spaces,
        stack: int,
        new_extension: Callable[[], Extension] = Extension,
    ) -> None:
        self._settings, self._spaces, self._stack = settings, spaces, stack
        self._new_extension = new_extension
        self.batch_spec = new_extension().off_policy_batches(settings.batch_spec)
        self.replay: ReplayPlan | None = settings.replay_plan

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> ActorPolicy:
        return ActorPolicy(*self._model(hardware), mode, rng)

    def trainer(self, hardware: Hardware) -> Trainer:
        hooks = TrainingHooks(partial(self._model, hardware), hardware.device)
        return extended(ActorCriticTrainer(hooks), hooks)

    def _model(self, hardware: Hardware) -> tuple[Model, Extension]:
        extension = self._new_extension()
        return Model(self._settings, self._spaces, self._stack, hardware, extension), extension


RULES = ddpg.RULES | sac.RULES
_SUMMARIES = {
    "ddpg": "DDPG (Lillicrap et al. 2016): a deterministic policy maximises one critic.",
    "c51_ddpg": "DDPG with a categorical critic, as in D4PG (Barth-Maron et al. 2018).",
    "quantile_ddpg": "DDPG whose critic learns quantiles of the return.",
    "td3": "TD3 (Fujimoto et al. 2018): DDPG with two critics, target noise and a delayed policy.",
    "quantile_td3": "TD3 with quantile critics: the target is the one whose mean is lower.",
    "sac": "SAC (Haarnoja et al. 2018): two critics, and a policy with an entropy bonus.",
    "tqc": "TQC (Kuznetsov et al. 2020): SAC that drops its critics' highest quantiles.",
}
SPECS = {
    name: AlgorithmSpec(
        _SUMMARIES[name], ActorCriticSettings, ActorCritic, presets, ("Box",), needs_bounds=True
    )
    for name, presets in (ddpg.PRESETS | sac.PRESETS).items()
}

"""An actor, its critics and replay, joined into an algorithm."""

from collections.abc import Mapping, Sequence

import numpy as np

from rbi.algorithms.actor_critic.model import Model
from rbi.algorithms.actor_critic.policy import ActorPolicy
from rbi.algorithms.actor_critic.settings import ActorCriticSettings
from rbi.algorithms.actor_critic.trainer import ActorCriticTrainer
from rbi.algorithms.extension import Algorithm
from rbi.algorithms.registry import AlgorithmSpec, Preset
from rbi.errors import RbiError
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces


class ActorCritic:
    data: DataPlan | None = None
    eval_modes: Sequence[str] = ("greedy",)

    def __init__(
        self,
        settings: ActorCriticSettings,
        spaces: Spaces,
        stack: int,
        own: Algorithm | None = None,
    ) -> None:
        if not spaces.actions.bounded:
            raise RbiError(
                "This game's actions have no finite bounds, which an actor-critic needs. Give its "
                "action_space a finite low and high, or use ppo."
            )
        for method in ("policy", "heads"):
            if own and getattr(type(own), method) is not getattr(Algorithm, method):
                raise RbiError(
                    f"Of {own.base}, a subclass can change the critics' `loss` and the settings. "
                    f"Remove {type(own).__name__}.{method}."
                )
        self._settings, self._spaces, self._stack, self._own = settings, spaces, stack, own
        self.batch_spec = BatchSpec(
            batch=settings.batch, n_step=settings.n_step, sampler=settings.replay.draw
        )
        self.replay: ReplayPlan | None = settings.replay_plan

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> ActorPolicy:
        return ActorPolicy(self._model(hardware), mode, rng)

    def trainer(self, hardware: Hardware) -> ActorCriticTrainer:
        return ActorCriticTrainer(self._model(hardware), self._own)

    def _model(self, hardware: Hardware) -> Model:
        return Model(self._settings, self._spaces, self._stack, hardware)


def recipe(presets: Mapping[str, Preset]) -> AlgorithmSpec:
    return AlgorithmSpec(ActorCriticSettings, ActorCritic, presets, action_kinds=("Box",))

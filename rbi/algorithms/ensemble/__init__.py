"""Several actor-critics in one run: they share the environments, and train on the same batches."""

from collections.abc import Sequence

import numpy as np

from rbi.algorithms.actor_critic.algorithm import ActorCritic
from rbi.algorithms.actor_critic.ddpg import PAPER
from rbi.algorithms.actor_critic.presets import presets_of
from rbi.algorithms.common.schedules import working_copy
from rbi.algorithms.ensemble.policy import EnsemblePolicy
from rbi.algorithms.ensemble.settings import EnsembleSettings
from rbi.algorithms.ensemble.trainer import EnsembleTrainer
from rbi.algorithms.extension import Algorithm
from rbi.algorithms.registry import AlgorithmSpec
from rbi.interfaces import EXPLORE, DataPlan, Hardware, Spaces


class Ensemble:
    """Each member is an evaluation mode."""

    data: DataPlan | None = None

    def __init__(
        self, settings: EnsembleSettings, spaces: Spaces, stack: int, own: Algorithm | None = None
    ) -> None:
        self._members = {
            name: ActorCritic(working_copy(member), spaces, stack, own)
            for name, member in settings.by_member().items()
        }
        first = next(iter(self._members.values()))
        self.batch_spec, self.replay = first.batch_spec, first.replay
        self.eval_modes: Sequence[str] = tuple(self._members)

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> EnsemblePolicy:
        playing = self._members if mode == EXPLORE else [mode]
        return EnsemblePolicy({n: self._members[n].policy(mode, hardware, rng) for n in playing})

    def trainer(self, hardware: Hardware) -> EnsembleTrainer:
        return EnsembleTrainer({n: member.trainer(hardware) for n, member in self._members.items()})


RECIPE = AlgorithmSpec(
    settings=EnsembleSettings,
    build=Ensemble,
    presets=presets_of({"actors.players": 12, "actors.chunk_steps": 4}, PAPER),
    action_kinds=("Box",),
)

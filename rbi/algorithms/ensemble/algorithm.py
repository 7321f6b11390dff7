"""Builds an ensemble from its members' settings."""

from collections.abc import Callable, Sequence

import numpy as np

from rbi.algorithms.actor_critic.algorithm import ActorCritic
from rbi.algorithms.actor_critic.ddpg import PAPER
from rbi.algorithms.actor_critic.presets import presets_of
from rbi.algorithms.common.spec import AlgorithmSpec
from rbi.algorithms.ensemble.policy import EnsemblePolicy
from rbi.algorithms.ensemble.settings import EnsembleSettings
from rbi.algorithms.ensemble.trainer import EnsembleTrainer
from rbi.algorithms.extension.extension import Extension
from rbi.interfaces import EXPLORE, DataPlan, Hardware, Spaces


class Ensemble:
    """Several actor-critics. Each member is an evaluation mode."""

    data: DataPlan | None = None

    def __init__(
        self,
        settings: EnsembleSettings,
        spaces: Spaces,
        stack: int,
        new_extension: Callable[[], Extension] = Extension,
    ) -> None:
        self._members = {
            name: ActorCritic(member, spaces, stack, new_extension)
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


_SPEC = AlgorithmSpec(
    summary="Several actor-critics that share the environments, and train on the same batches.",
    settings=EnsembleSettings,
    build=Ensemble,
    presets=presets_of({"actors.num_envs": 12, "actors.chunk_steps": 4}, PAPER),
    action_kinds=("Box",),
    needs_bounds=True,
)
SPECS = {"ensemble": _SPEC}

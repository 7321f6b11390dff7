"""A rule, a network and replay, joined into an algorithm."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from rbi.algorithms.extension import Algorithm, with_own_heads
from rbi.algorithms.q_learning.policy import QPolicy
from rbi.algorithms.q_learning.rule import QRule
from rbi.algorithms.q_learning.settings import QSettings
from rbi.algorithms.q_learning.trainer import QTrainer
from rbi.algorithms.registry import AlgorithmSpec, Preset
from rbi.errors import RbiError
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces
from rbi.networks.network import Network


class QLearning:
    """A member of the family names its rule, and may add settings."""

    rule_type: type[QRule] = QRule
    data: DataPlan | None = None

    def __init__(
        self, settings: QSettings, spaces: Spaces, stack: int, own: Algorithm | None = None
    ) -> None:
        self._settings, self._spaces, self._stack, self._own = settings, spaces, stack, own
        self._rule = self.rule_type(settings)
        self.eval_modes: Sequence[str] = self._rule.eval_modes
        self.batch_spec, self.replay = _experience(settings)

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> QPolicy:
        return QPolicy(self._rule, self._network(hardware), mode, rng, self._own)

    def trainer(self, hardware: Hardware) -> QTrainer:
        return QTrainer(self._rule, self._network(hardware), self.batch_spec, self._own)

    def _network(self, hardware: Hardware) -> Network:
        actions = self._spaces.actions.size
        heads = with_own_heads(self._own, self._rule.heads(actions), actions)
        return Network(self._spaces, self._stack, self._settings.network, heads, hardware)


def recipe(presets: Mapping[str, Preset]) -> AlgorithmSpec:
    """Of a member that is nothing but its presets."""
    return AlgorithmSpec(settings=QSettings, build=QLearning, presets=presets)


def _experience(settings: QSettings) -> tuple[BatchSpec, ReplayPlan | None]:
    replay, sequence = settings.replay, settings.sequence
    batch_spec = BatchSpec(batch=settings.batch, n_step=settings.n_step, sampler=replay.draw)
    unrolled = settings.network.lstm > 0 or sequence.length > 1
    if replay.hindsight and (unrolled or replay.draw == "fresh"):
        raise RbiError(
            "replay.hindsight relabels single steps in replay. Leave out network.lstm, "
            'sequence.length and replay.draw = "fresh", or set it to 0.'
        )
    if replay.draw == "fresh":
        return replace(batch_spec, unrolled=True, max_lag=replay.max_lag), None
    batch_spec = replace(
        batch_spec,
        length=sequence.length,
        unrolled=unrolled,
        burn_in=sequence.burn_in if settings.network.lstm else 0,
        stride=sequence.length - sequence.overlap,
    )
    return batch_spec, settings.replay_plan

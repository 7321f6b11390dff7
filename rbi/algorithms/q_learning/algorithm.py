"""Builds a Q-learner from its settings, and lists the family for the registry."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from rbi.algorithms.common.spec import AlgorithmSpec, Preset
from rbi.algorithms.extension.extension import Extension
from rbi.algorithms.extension.trainer import extended
from rbi.algorithms.extension.training import TrainingHooks
from rbi.algorithms.q_learning import ape, distributional, dqn, r2d2, rbi, rbi_rnn
from rbi.algorithms.q_learning.policy import QPolicy
from rbi.algorithms.q_learning.rule import QRule
from rbi.algorithms.q_learning.settings import QSettings, RbiSettings
from rbi.algorithms.q_learning.trainer import QTrainer
from rbi.errors import RbiError
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces, Trainer
from rbi.networks.heads import Head
from rbi.networks.joint_actions import MAX_JOINT_ACTIONS, JointActions
from rbi.networks.network import Network


class QLearning:
    """Any Q-learner. The settings choose the rule, so `ape` with an LSTM trains as R2D2 does."""

    data: DataPlan | None = None

    def __init__(
        self,
        settings: QSettings,
        spaces: Spaces,
        stack: int,
        new_extension: Callable[[], Extension] = Extension,
    ) -> None:
        self._spaces, self._stack, self._new_extension = spaces, stack, new_extension
        self._joint, extension = JointActions(spaces.actions), new_extension()
        extension.refuse("change_policy_loss", "it is for actor-critics. Use `loss`.")
        self.batch_spec = extension.off_policy_batches(_batch_spec(settings))
        self.replay: ReplayPlan | None = None if self.batch_spec.on_policy else settings.replay_plan
        self._rule = _rule(settings, self.batch_spec.unrolled)(settings, extension.value_heads)
        self.eval_modes: Sequence[str] = self._rule.eval_modes

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> QPolicy:
        network, extension = self._network(hardware)
        return QPolicy(self._rule, network, self._joint, mode, rng, extension)

    def trainer(self, hardware: Hardware) -> Trainer:
        hooks = TrainingHooks(partial(self._network, hardware), hardware.device)
        return extended(QTrainer(self._rule, self._joint, self.batch_spec, hooks), hooks)

    def _network(self, hardware: Hardware) -> tuple[Network, Extension]:
        extension, actions = self._new_extension(), self._joint.count
        heads = extension.add_heads(
            self._rule.heads(actions), actions, partial(Head, outputs=actions)
        )
        settings = self._rule.settings.network
        network = Network(self._spaces, self._stack, settings, heads, hardware, self._joint)
        return extension.build_modules(network), extension


def _rule(settings: QSettings, on_sequences: bool) -> type[QRule]:
    if isinstance(settings, RbiSettings):
        return rbi_rnn.RecurrentRbi if on_sequences else rbi.Rbi
    return r2d2.R2D2 if on_sequences else ape.ApeX


def _batch_spec(settings: QSettings) -> BatchSpec:
    replay, sequence = settings.replay, settings.sequence
    spec = settings.batch_spec
    unrolled = settings.network.lstm > 0 or sequence.length > 1 or spec.on_policy
    if replay.hindsight and unrolled:
        raise RbiError(
            "replay.hindsight relabels single steps in a replay buffer. Leave out network.lstm, "
            'sequence.length and replay.draw = "fresh", or set it to 0.'
        )
    if spec.on_policy:
        return replace(spec, unrolled=True, max_lag=replay.max_lag)
    return replace(
        spec,
        length=sequence.length,
        unrolled=unrolled,
        burn_in=sequence.burn_in if settings.network.lstm else 0,
        stride=sequence.length - sequence.overlap,
    )


def _spec(summary: str, presets: Mapping[str, Preset], settings: type = QSettings) -> AlgorithmSpec:
    return AlgorithmSpec(
        summary, settings, QLearning, presets, ("Discrete", "MultiDiscrete"), MAX_JOINT_ACTIONS
    )


SPECS = {
    "rbi": _spec(
        "RBI (Sarafian, Tamar and Kraus 2020): Q-learning whose policy improves in bounded steps.",
        rbi.PRESETS,
        RbiSettings,
    ),
    "rbi_rnn": _spec(
        "Recurrent RBI: the rule of RBI on the sequences of R2D2.", rbi_rnn.PRESETS, RbiSettings
    ),
    "ape": _spec(
        "Ape-X (Horgan et al. 2018): double, dueling, n-step Q-learning from prioritised replay.",
        ape.PRESETS,
    ),
    "r2d2": _spec(
        "R2D2 (Kapturowski et al. 2019): Ape-X with an LSTM, on overlapping sequences.",
        r2d2.PRESETS,
    ),
    "dqn": _spec(
        "DQN (Mnih et al. 2015): one-step Q-learning from uniform replay, with a target network.",
        dqn.PRESETS,
    ),
    "c51": _spec(
        "C51 (Bellemare et al. 2017): DQN that learns the probabilities of 51 fixed returns.",
        distributional.C51,
    ),
    "qr": _spec(
        "QR-DQN (Dabney et al. 2018): DQN that learns evenly spaced quantiles of the return.",
        distributional.QR,
    ),
    "iqn": _spec(
        "IQN (Dabney et al. 2018): DQN that learns the return's quantile at any fraction.",
        distributional.IQN,
    ),
    "rainbow": _spec(
        "Rainbow (Hessel et al. 2018): C51, double, dueling, n-step, prioritised and noisy.",
        distributional.RAINBOW,
    ),
    "iqn_lstm": _spec(
        "Recurrent IQN (Lieber's rltime): double, dueling IQN after an LSTM, from uniform replay.",
        distributional.IQN_LSTM,
    ),
}

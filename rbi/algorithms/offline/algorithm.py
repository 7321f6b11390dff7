"""Learning from observations (Sarafian, Tamar and Kraus 2020): a step from a cloned policy.

With G the discounted return that followed a step of the data set, or else its TD target:

    loss     -log β(a|s) + value_weight·[½(Q(s, a) - G)² + cql_weight·(logsumexp Q(s, ·) - Q(s, a))]
    policy   one improvement step from β by Q, as in q_learning/rbi.py
"""

from collections.abc import Sequence
from functools import partial

import numpy as np

from rbi.algorithms.common.policy_improvement import COUNTING_STEPS
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.spec import AlgorithmSpec, Preset
from rbi.algorithms.offline.policy import OfflinePolicy
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.algorithms.offline.trainer import OfflineTrainer
from rbi.algorithms.q_learning.presets import QUICK_IMAGES
from rbi.interfaces import BatchSpec, DataPlan, Hardware, ReplayPlan, Spaces
from rbi.networks.counts import CountingNetwork
from rbi.networks.heads import DuelingHead, Head
from rbi.networks.joint_actions import MAX_JOINT_ACTIONS, JointActions
from rbi.networks.network import Network


class Offline:
    """A policy head and a Q head, fitted to a data set."""

    replay: ReplayPlan | None = None

    def __init__(self, settings: OfflineSettings, spaces: Spaces, stack: int) -> None:
        self._settings, self._spaces, self._stack = settings, spaces, stack
        self._joint = JointActions(spaces.actions)
        self.eval_modes: Sequence[str] = settings.rbi.eval_modes
        self.batch_spec = BatchSpec(batch=settings.batch)
        learnt = partial(rewards_and_discounts, settings=settings.reward, gamma=settings.discount)
        self.data: DataPlan | None = DataPlan(
            **vars(settings.data), learnt_rewards=learnt, one_step=settings.q_target == "td"
        )

    def policy(self, mode: str, hardware: Hardware, rng: np.random.Generator) -> OfflinePolicy:
        return OfflinePolicy(self._settings, self._network(hardware), self._joint, mode, rng)

    def trainer(self, hardware: Hardware) -> OfflineTrainer:
        return OfflineTrainer(self._settings, self._network(hardware), self._joint)

    def _network(self, hardware: Hardware) -> Network:
        kinds = {"q": DuelingHead, "logits": Head}
        heads = {name: partial(kind, outputs=self._joint.count) for name, kind in kinds.items()}
        settings = self._settings
        parts = self._spaces, self._stack, settings.network, heads, hardware, self._joint
        if not settings.count_bits:
            return Network(*parts)
        return CountingNetwork(*parts, settings.count_bits, settings.rbi.step in COUNTING_STEPS)


_ALWAYS = {"rbi.c_min": 0.5, "rbi.c_max": 1.5, "rbi.c_greedy": 0.0}
_PAPER = _ALWAYS | {"optimiser.lr": 2.5e-4, "optimiser.eps": 1e-8}
_QUICK = _ALWAYS | {
    "batch": 128,
    "optimiser.lr": 1e-3,
    "optimiser.final_lr_share": 0.0,
    "optimiser.eps": 1e-5,
    "optimiser.weight_decay": 0.1,
    "log.every": 20_000,
}
_VECTORS = {
    "steps": 500_000,
    "network.hidden": [128, 128],
    "network.head_hidden": [],
    "network.layer_norm": True,
    "network.normalise": "warmup",
    "reward.clip": 0.0,
}
_PAPER_IMAGES = _PAPER | {
    "steps": 50_000_000,
    "env.stack": 4,
    "network.head_hidden": [1024],
    "eval.every": 5_000_000,
    "log.every": 500_000,
}
_QUICK_IMAGES = {key: value for key, value in QUICK_IMAGES.items() if key.startswith("network.")}
_QUICK_IMAGES |= _QUICK | {"steps": 1_000_000, "env.stack": 4, "eval.every": 250_000}

_SPEC = AlgorithmSpec(
    summary="Learning from observations (Sarafian et al. 2020): a step from a cloned policy.",
    settings=OfflineSettings,
    build=Offline,
    presets={
        "paper": Preset(_PAPER_IMAGES, _PAPER | _VECTORS),
        "quick": Preset(_QUICK_IMAGES, _QUICK | _VECTORS),
    },
    action_kinds=("Discrete", "MultiDiscrete"),
    max_joint_actions=MAX_JOINT_ACTIONS,
)
SPECS = {"offline": _SPEC}

"""How a policy that was fitted to a data set acts."""

import numpy as np
import torch

from rbi.algorithms.common.exploration import draw_actions
from rbi.algorithms.common.policy_improvement import policy_of
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.algorithms.q_learning.policy import thoughts
from rbi.interfaces import BEHAVIOURAL, Array, Arrays, PolicyOutput, Progress, Tensors
from rbi.networks.network import Network


class OfflinePolicy:
    """Draws from beta, or from the step's pi, and never explores beyond that."""

    def __init__(
        self, settings: OfflineSettings, network: Network, mode: str, rng: np.random.Generator
    ) -> None:
        self._settings, self._network, self._mode, self._rng = settings, network.eval(), mode, rng

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._network.load_state_dict(weights)
        follow_schedules(self._settings, progress)

    def initial_state(self, rank: Array) -> Arrays:
        return {}

    @torch.inference_mode()
    def act(self, seen: Arrays, state: Arrays) -> PolicyOutput:
        outputs, _ = self._network.step(seen, state)
        pi, beta = (policy_of(outputs, m, self._settings.rbi) for m in (self._mode, BEHAVIOURAL))
        notes = thoughts(outputs, pi, {"policy": pi, "beta": beta})
        return PolicyOutput(draw_actions(pi.numpy(), self._rng), state, info=notes)

    def priorities(self, windows: Arrays) -> None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self._settings.reward, self._settings.discount)

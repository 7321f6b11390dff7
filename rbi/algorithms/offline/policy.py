"""How a policy that was fitted to a data set acts."""

import numpy as np
import torch
from torch import Tensor, nn

from rbi.algorithms.common.exploration import sample_actions
from rbi.algorithms.common.policy_improvement import improved_policy
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import current_settings
from rbi.algorithms.offline.settings import OfflineSettings
from rbi.algorithms.q_learning.policy import decision, eval_info
from rbi.interfaces import BEHAVIOURAL, Array, Arrays, PolicyOutput, Progress, Tensors
from rbi.networks.joint_actions import JointActions
from rbi.networks.network import Network


class OfflinePolicy:
    """Samples from beta, or from the improved policy pi, with no further exploration."""

    def __init__(
        self,
        settings: OfflineSettings,
        network: Network,
        joint: JointActions,
        mode: str,
        rng: np.random.Generator,
    ) -> None:
        self._settings, self._network, self._mode, self._rng = settings, network.eval(), mode, rng
        self._joint, self._improvement = joint, settings.rbi

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._network.load_state_dict(weights)
        self._improvement = current_settings(self._settings, progress).rbi

    def initial_state(self, rank: Array) -> Arrays:
        return {}

    @torch.inference_mode()
    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        outputs, _ = self._network.step(obs, state)
        pi, beta = (
            improved_policy(outputs, m, self._improvement) for m in (self._mode, BEHAVIOURAL)
        )
        info = eval_info(outputs, pi, {"policy": pi, "beta": beta})
        action = self._joint.action(sample_actions(pi.numpy(), self._rng))
        return PolicyOutput(action, state, info=info, probabilities=pi.numpy())

    def modules(self) -> list[nn.Module]:
        return [self._network]

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        outputs = self._network.run_step(obs, hidden_state)
        return decision(
            outputs, improved_policy(outputs, self._mode, self._improvement), self._joint
        )

    def priorities(self, windows: Arrays) -> None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return rewards_and_discounts(steps, self._settings.reward, self._settings.discount)

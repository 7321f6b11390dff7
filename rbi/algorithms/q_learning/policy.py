"""How a Q-learner acts."""

import numpy as np
import torch

from rbi.algorithms.exploration import draw_actions, ladder_epsilon
from rbi.algorithms.q_learning.rule import QRule
from rbi.interfaces import EXPLORE, Array, Arrays, Decision, Progress, Tree
from rbi.networks.network import Network
from rbi.ops.values import of_action


class QPolicy:
    """Follows its rule's policy, mixed with uniform actions."""

    def __init__(self, rule: QRule, network: Network, mode: str, rng: np.random.Generator) -> None:
        self._rule, self._network, self._mode, self._rng = rule, network, mode, rng
        self._exploration = rule.settings.exploration
        self._progress = Progress()

    def load(self, weights: Tree, progress: Progress) -> None:
        self._network.load_state_dict(weights)
        self._progress = progress

    def initial_state(self, rank: Array) -> Arrays:
        return {"rank": rank, "score": np.zeros(len(rank))}

    @torch.inference_mode()
    def act(self, seen: Arrays, state: Arrays) -> Decision:
        device = self._network.hardware.device
        step = {name: torch.from_numpy(values[None]).to(device) for name, values in seen.items()}
        outputs = self._network(self._network.prepare(step))
        pi = self._rule.policy(outputs, self._mode)[0].cpu().numpy()
        uniform = np.full_like(pi, 1 / pi.shape[1])
        if self._mode == EXPLORE and self._progress.updates < self._exploration.random_updates:
            pi = uniform
        score = np.where(seen["first"], 0, state["score"] + seen["last_reward"])
        epsilon = self._epsilon(state["rank"], score)[:, None]
        return Decision(
            action=draw_actions((1 - epsilon) * pi + epsilon * uniform, self._rng),
            state={**state, "score": score},
            fields=self._rule.stored_fields(pi),
            notes={"q": outputs["q"][0].cpu().numpy()},
        )

    def priorities(self, windows: Arrays) -> Array:
        """TD errors from the action values that were computed to act, as in Ape-X."""
        steps = {name: torch.from_numpy(values) for name, values in windows.items()}
        returns = self._rule.n_step(steps)
        length = len(returns.reward)
        value = self._rule.acting_value(steps["q"], steps)
        # Nothing acts on a cut-off episode's last observation; the one before stands in for it.
        value = torch.where(steps["valid"], value, value.roll(1, dims=0))
        later = value.gather(0, torch.arange(length)[:, None] + returns.horizon)
        taken = of_action(steps["q"], steps["action"])[:length]
        error = returns.reward + returns.discount * later - taken
        return self._rule.priority(error, value[:length])[0].numpy()

    def _epsilon(self, rank: Array, score: Array) -> Array:
        if self._mode != EXPLORE:
            return np.full(len(rank), self._exploration.eval_epsilon)
        explores = self._rule.explores(score, rank, self._progress)
        return ladder_epsilon(rank, self._progress, self._exploration) * explores

"""How a Q-learner acts."""

import numpy as np
import torch
from torch import Tensor

from rbi.algorithms.common.exploration import apex_epsilon, explore, uniform_policy
from rbi.algorithms.common.rewards import rewards_and_discounts
from rbi.algorithms.common.schedules import follow_schedules
from rbi.algorithms.extension import Algorithm, own_policy
from rbi.algorithms.q_learning.rule import QRule
from rbi.interfaces import BEHAVIOURAL, EXPLORE, Array, Arrays, PolicyOutput, Progress, Tensors
from rbi.networks.network import Network
from rbi.networks.noise import sampling
from rbi.ops.values import expected_value, of_action


class QPolicy:
    """Follows its rule's policy, mixed with uniform actions."""

    def __init__(
        self,
        rule: QRule,
        network: Network,
        mode: str,
        rng: np.random.Generator,
        own: Algorithm | None,
    ) -> None:
        self._rule, self._network, self._mode, self._rng = rule, network.eval(), mode, rng
        self._own = own
        self._exploration = rule.settings.exploration
        self._progress = Progress()

    def load(self, weights: Tensors, progress: Progress) -> None:
        self._network.load_state_dict(weights)
        self._progress = progress
        follow_schedules(self._rule.settings, progress)

    def initial_state(self, rank: Array) -> Arrays:
        return {
            "rank": rank,
            "score": np.zeros(len(rank)),
            "repeats": np.zeros(len(rank), np.int64),
            **self._network.initial_state(len(rank)),
        }

    @torch.inference_mode()
    def act(self, seen: Arrays, state: Arrays) -> PolicyOutput:
        with sampling(self._rng if self._mode == EXPLORE else None):
            outputs, memory = self._network.step(seen, state)
        pi, uniform = self._chances(outputs, self._mode).numpy(), uniform_policy(outputs).numpy()
        if self._mode == EXPLORE and self._progress.updates < self._exploration.random_updates:
            pi = uniform
        score = np.where(seen["first"], 0, state["score"] + seen["last_reward"])
        action, repeats = explore(
            pi,
            uniform,
            self._epsilon(state["rank"], score),
            seen["last_action"],
            state["repeats"] * ~seen["first"],
            self._exploration.longest_repeat if self._mode == EXPLORE else 1,
            self._rng,
        )
        return PolicyOutput(
            action=action,
            state={**state, **memory, "score": score, "repeats": repeats},
            extras={**self._rule.stored_fields(pi), **{name: state[name] for name in memory}},
            info={"q": outputs["q"].numpy()} if self._mode == EXPLORE else self._thoughts(outputs),
        )

    def priorities(self, windows: Arrays) -> Array | None:
        """TD errors from the action values that were computed to act, as in Ape-X."""
        if self._rule.settings.replay.priority_from == "loss":
            return None
        steps = {name: torch.from_numpy(values) for name, values in windows.items()}
        rule, returns = self._rule, self._rule.n_step(steps)
        length = len(returns.reward)
        later = rule.acting_value(rule.units.inverse(steps["q"]), steps)
        # Nothing acts on a cut-off episode's last observation; the one before stands in for it.
        later = torch.where(steps["valid"], later, later.roll(1, dims=0))
        later = later.gather(0, torch.arange(length)[:, None] + returns.horizon)
        target = rule.units.forward(returns.reward + returns.discount * later)
        error = target - of_action(steps["q"], steps["action"])[:length]
        value = rule.acting_value(steps["q"], steps)[:length]
        return rule.window_priority(error, value, steps["valid"][:length]).numpy()

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        settings = self._rule.settings
        return rewards_and_discounts(steps, settings.reward, settings.discount)

    def _chances(self, outputs: Tensors, mode: str) -> Tensor:
        chances = self._rule.policy(outputs, mode)
        if self._own is None or mode == BEHAVIOURAL:
            return chances
        return own_policy(self._own, outputs, chances, mode == EXPLORE)

    def _thoughts(self, outputs: Tensors) -> Arrays:
        by_mode = {mode: self._chances(outputs, mode) for mode in self._rule.eval_modes}
        shown = {"beta" if mode == BEHAVIOURAL else "policy": pi for mode, pi in by_mode.items()}
        q = self._rule.units.inverse(outputs["q"])
        return thoughts({**outputs, "q": q}, by_mode[self._mode], shown)

    def _epsilon(self, rank: Array, score: Array) -> Array:
        if self._mode != EXPLORE:
            return np.full(len(rank), self._exploration.eval_epsilon)
        explores = self._rule.explores(score, rank, self._progress)
        return apex_epsilon(rank, self._progress, self._exploration) * explores


def thoughts(outputs: Tensors, pi: Tensor, policies: Tensors) -> Arrays:
    """A `PolicyOutput`'s notes in evaluation: `pi` [E, A] is followed, and `policies` are shown."""
    value = expected_value(pi, outputs["q"])
    advantage = (outputs["q"] - value[:, None]) * (uniform_policy(outputs) > 0)
    return {n: v.numpy() for n, v in {"value": value, "advantage": advantage, **policies}.items()}

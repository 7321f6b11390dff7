"""A policy, together with what it has seen of E environments."""

import numpy as np

from rbi.envs.base import TimeStep
from rbi.errors import RbiError
from rbi.interfaces import ActionSpec, Array, Arrays, Policy, PolicyOutput, not_finite

OVERFLOW_REMEDY = "Lower optimiser.lr, or bring the rewards and observations to a smaller scale."


class PolicyRunner:
    """Passive: whoever owns the environments calls `decide` and `observe` in turn."""

    def __init__(
        self, policy: Policy, stack: int, actions: ActionSpec, rank: Array, observation: Arrays
    ) -> None:
        self._policy = policy
        self._state = policy.initial_state(rank)
        self._stacks = {
            name: np.repeat(values[..., None], stack, axis=-1)
            for name, values in observation.items()
        }
        self._last: Arrays = {
            "first": np.ones(len(rank), bool),
            "last_action": actions.blank(len(rank)),
            "last_reward": np.zeros(len(rank), np.float32),
        }
        self.score = np.zeros(len(rank))
        """[E], of the episodes that the last step belonged to."""
        self.length = np.zeros(len(rank), np.int64)

    def act(self) -> PolicyOutput:
        decision = self._policy.act({**self._stacks, **self._last}, self._state)
        if name := not_finite({"action": decision.action, **decision.extras}):
            raise RbiError(f"The policy's {name} holds NaN or infinity. {OVERFLOW_REMEDY}")
        self._state = decision.state
        return decision

    def observe(self, action: Array, time_step: TimeStep) -> None:
        began, done = self._last["first"], time_step.done
        self.score = np.where(began, 0, self.score) + time_step.reward
        self.length = np.where(began, 0, self.length) + 1
        for name, values in time_step.observation.items():
            stacks = self._stacks[name]
            # The stack is the last axis, so one shift of the flat array ages every frame.
            flat = stacks.reshape(-1)
            flat[:-1] = flat[1:]
            stacks[..., -1] = values
            stacks[done] = values[done][..., None]
        last_action = action.copy()
        last_action[done] = 0
        last_reward = np.where(done, 0, time_step.reward)
        self._last = {"first": done, "last_action": last_action, "last_reward": last_reward}

"""Running a policy step by step: the frame stacks and hidden states of E environments."""

import copy
from collections.abc import Sequence

import numpy as np

from rbi.envs.base import TimeStep
from rbi.errors import RbiError
from rbi.interfaces import ActionSpec, Array, Arrays, Policy, PolicyOutput, not_finite

OVERFLOW_REMEDY = "Lower optimiser.lr, or bring the rewards and observations to a smaller scale."


class PolicyRunner:
    """Keeps what a policy needs between steps: frame stacks, hidden state, last action and reward.

    It does not own the environments. Their owner calls `act` and `observe` in turn.
    """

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
        """The undiscounted return [E] so far of the episodes that the last step belonged to."""
        self.length = np.zeros(len(rank), np.int64)
        """The steps [E] so far of those episodes."""

    def act(self) -> PolicyOutput:
        """Run the policy on the current observations, and advance its hidden state."""
        output = self._checked_act({**self._stacks, **self._last}, self._state)
        self._state = output.state
        return output

    @staticmethod
    def act_together(runners: Sequence["PolicyRunner"]) -> list[PolicyOutput]:
        """Do what `act` does for runners of one policy and one environment each, in one batch."""
        if len(runners) == 1:
            return [runners[0].act()]
        obs = _joined([{**one._stacks, **one._last} for one in runners])
        whole = runners[0]._checked_act(obs, _joined([one._state for one in runners]))
        outputs = []
        for row, runner in enumerate(runners):
            runner._state, extras, info = (
                {name: values[row : row + 1] for name, values in part.items()}
                for part in (whole.state, whole.extras, whole.info)
            )
            outputs.append(PolicyOutput(whole.action[row : row + 1], runner._state, extras, info))
        return outputs

    def select(self, rows: Array) -> "PolicyRunner":
        """Return a runner with a copy of what this one keeps for the environments `rows` [K]."""
        part = copy.copy(self)
        part._stacks, part._state, part._last = (
            {name: values.take(rows, axis=0) for name, values in arrays.items()}
            for arrays in (self._stacks, self._state, self._last)
        )
        part.score, part.length = self.score[rows], self.length[rows]
        return part

    def assign(self, rows: Array, part: "PolicyRunner") -> None:
        """Take back a runner from `select`, after it has acted or observed."""
        pairs = (self._stacks, part._stacks), (self._state, part._state), (self._last, part._last)
        for whole, arrays in pairs:
            for name, values in arrays.items():
                whole[name][rows] = values
        self.score[rows], self.length[rows] = part.score, part.length

    def _checked_act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        output = self._policy.act(obs, state)
        if name := not_finite({"action": output.action, **output.extras}):
            raise RbiError(f"The policy's {name} holds NaN or infinity. {OVERFLOW_REMEDY}")
        return output

    def observe(self, action: Array, time_step: TimeStep) -> None:
        """Take in the result of `action` [E, ...].

        Where a new episode begins, reset the frame stack.
        """
        first, restarted = self._last["first"], time_step.restarted
        if np.count_nonzero(first):
            self.score, self.length = np.where(first, 0, self.score), self.length * ~first
        self.score, self.length = self.score + time_step.reward, self.length + 1
        for name, values in time_step.observation.items():
            stacks = self._stacks[name]
            # The stack is the last axis, so shifting the flat array shifts every stack at once.
            flat = stacks.reshape(-1)
            flat[:-1] = flat[1:]
            stacks[..., -1] = values
        last_action, last_reward = action.copy(), time_step.reward.copy()
        if np.count_nonzero(restarted):
            last_action[restarted] = last_reward[restarted] = 0
            for name, values in time_step.observation.items():
                self._stacks[name][restarted] = values[restarted][..., None]
        self._last = {"first": restarted, "last_action": last_action, "last_reward": last_reward}


def _joined(parts: Sequence[Arrays]) -> Arrays:
    return {name: np.concatenate([part[name] for part in parts]) for name in parts[0]}

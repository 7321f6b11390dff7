"""The episodes of a data set, and the probabilities that a policy gives to actions in them."""

import itertools
from collections.abc import Sequence

import numpy as np

from rbi.errors import RbiError
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk
from rbi.experience.fields import BEHAVIOUR_LOG_PROB
from rbi.experience.ring import Ring
from rbi.experience.windows import gather_policy_inputs
from rbi.interfaces import Array, Policy, Spaces
from rbi.networks.joint_actions import JointActions
from rbi.tools.estimation.estimators import Episodes

_EPISODES_AT_ONCE = 256


class Logs:
    """Episodes with discrete actions, whose N steps are numbered as in `Episodes`."""

    def __init__(
        self, episodes: Sequence[Sequence[Chunk]], spaces: Spaces, stack: int, discount: float
    ) -> None:
        self.spaces, self.stack, self.joint = spaces, stack, JointActions(spaces.actions)
        self._ring = Ring(sum(chunk.rows for chunk in itertools.chain(*episodes)))
        for chunk in itertools.chain(*episodes):
            self._ring.append(chunk)
        columns = self._ring.columns
        after = np.flatnonzero(~columns["first"])  # A step is stored in the row that it leads to.
        self._rows = after - 1
        lengths = np.array([sum(chunk.steps for chunk in episode) for episode in episodes])
        self.episodes = Episodes(lengths, columns["reward"][after].astype(float), discount)
        self.actions = self.joint.index(columns["action"][after]).astype(np.int64)
        """The joint actions [N] that were taken."""
        logged = columns[BEHAVIOUR_LOG_PROB][after] if BEHAVIOUR_LOG_PROB in columns else None
        is_known = logged is not None and np.isfinite(logged).all()
        self.behaviour = np.exp(logged, dtype=float) if logged is not None and is_known else None
        """The probabilities [N] with which they were taken, if the logs have all of them."""

    def inputs(self, steps: Array) -> dict[str, Array]:
        """Return what a policy is given [B, ...] at these steps [B]."""
        inputs = decoded(gather_policy_inputs(self._ring, self._rows[steps][None], self.stack))
        return {name: np.ascontiguousarray(values[0]) for name, values in inputs.items()}

    def probabilities(self, policies: Sequence[Policy]) -> Array:
        """Return the probabilities [N, P, A] with which P policies would act at each step.

        Each policy sees the episodes from their starts, so that it may have a memory.
        """
        episodes = self.episodes
        found = np.empty((len(self.actions), len(policies), self.joint.count), np.float32)
        by_length = np.argsort(episodes.lengths)
        for start in range(0, len(by_length), _EPISODES_AT_ONCE):
            group = by_length[start : start + _EPISODES_AT_ONCE]
            states = [policy.initial_state(np.ones(len(group))) for policy in policies]
            for time in range(episodes.lengths[group[-1]]):
                is_going = episodes.lengths[group] > time
                group = group[is_going]
                inputs = self.inputs(steps := episodes.starts[group] + time)
                for number, policy in enumerate(policies):
                    state = {name: values[is_going] for name, values in states[number].items()}
                    output = policy.act(inputs, state)
                    if output.probabilities is None:
                        raise RbiError(
                            "This policy does not say with which probabilities it acts. Return "
                            "them from `act`, as PolicyOutput(..., probabilities=...)."
                        )
                    found[steps, number], states[number] = output.probabilities, output.state
        return found

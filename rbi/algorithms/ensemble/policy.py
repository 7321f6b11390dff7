"""How an ensemble acts."""

from collections.abc import Mapping

import numpy as np

from rbi.algorithms.common.exploration import divided
from rbi.algorithms.common.tensor_dict import merge, part_of
from rbi.interfaces import Array, Arrays, Decision, Policy, Progress, Tree


class EnsemblePolicy:
    """Each member plays its own share of the environments, which covers a whole ladder."""

    def __init__(self, members: Mapping[str, Policy]) -> None:
        self._members = members

    def load(self, weights: Tree, progress: Progress) -> None:
        for name, member in self._members.items():
            member.load(part_of(weights, name), progress)

    def initial_state(self, rank: Array) -> Arrays:
        owner, rank = divided(rank, len(self._members))
        states = {
            name: member.initial_state(rank[owner == number])
            for number, (name, member) in enumerate(self._members.items())
        }
        return {"owner": owner, **merge(**states)}

    def act(self, seen: Arrays, state: Arrays) -> Decision:
        decisions, owner = {}, state["owner"]
        for number, (name, member) in enumerate(self._members.items()):
            if (envs := owner == number).any():
                own = {key: values[envs] for key, values in seen.items()}
                decisions[name] = member.act(own, part_of(state, name))
        notes = next(iter(decisions.values())).notes  # Only a member that plays alone has any.
        by_owner = np.concatenate([one.action for one in decisions.values()])
        action = by_owner[np.argsort(np.argsort(owner, kind="stable"))]
        states = merge(**{name: one.state for name, one in decisions.items()})
        return Decision(action, {**state, **states}, notes=notes)

    def priorities(self, windows: Arrays) -> None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return next(iter(self._members.values())).learnt_rewards(steps)

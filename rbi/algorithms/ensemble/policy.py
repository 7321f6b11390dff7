"""How an ensemble acts."""

from collections.abc import Mapping, Sequence

import numpy as np
from torch import Tensor, nn

from rbi.algorithms.common.exploration import split_ranks
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.interfaces import Array, Arrays, ExportablePolicy, PolicyOutput, Progress, Tensors


class EnsemblePolicy:
    """Each member acts in its own share of the environments, at all of the noise's scales."""

    def __init__(self, members: Mapping[str, ExportablePolicy]) -> None:
        self._members = members

    def load(self, weights: Tensors, progress: Progress) -> None:
        for name, member in self._members.items():
            member.load(strip_prefix(weights, name), progress)

    def initial_state(self, rank: Array) -> Arrays:
        owner, rank = split_ranks(rank, len(self._members))
        states = {
            name: member.initial_state(rank[owner == number])
            for number, (name, member) in enumerate(self._members.items())
        }
        return {"owner": owner, **with_prefixes(**states)}

    def act(self, obs: Arrays, state: Arrays) -> PolicyOutput:
        outputs, owner = {}, state["owner"]
        for number, (name, member) in enumerate(self._members.items()):
            if (envs := owner == number).any():
                member_obs = {key: values[envs] for key, values in obs.items()}
                outputs[name] = member.act(member_obs, strip_prefix(state, name))
        first, order = next(iter(outputs.values())), np.argsort(np.argsort(owner, kind="stable"))
        action = np.concatenate([one.action for one in outputs.values()])[order]
        extras = {
            name: np.concatenate([one.extras[name] for one in outputs.values()])[order]
            for name in first.extras
        }
        states = with_prefixes(**{name: one.state for name, one in outputs.items()})
        # Only a member that acts alone has any info.
        return PolicyOutput(action, {**state, **states}, extras, first.info)

    def modules(self) -> Sequence[nn.Module]:
        (member,) = self._members.values()  # An evaluation mode has one.
        return member.modules()

    def decide(self, obs: Tensors, hidden_state: Tensor | None) -> Tensors:
        (member,) = self._members.values()
        return member.decide(obs, hidden_state)

    def priorities(self, windows: Arrays) -> None:
        return None

    def learnt_rewards(self, steps: Arrays) -> tuple[Array, Array]:
        return next(iter(self._members.values())).learnt_rewards(steps)

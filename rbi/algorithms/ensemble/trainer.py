"""How an ensemble learns."""

from collections.abc import Callable, Mapping

import torch

from rbi.algorithms.common.tensor_dict import merge, part_of
from rbi.interfaces import Arrays, Progress, Trainer, Tree, Update, unhurried


class EnsembleTrainer:
    """Every member trains on every batch. A sample's priority is the mean of theirs."""

    def __init__(self, members: Mapping[str, Trainer]) -> None:
        self._members = members

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        for member in self._members.values():
            member.observe(new_rows, progress)

    def groundwork(self) -> Callable[[Tree], Tree]:
        return dict

    def update(
        self, batch: Tree, progress: Progress, hurry: Callable[[], bool] = unhurried
    ) -> Update:
        updates = {name: member.update(batch, progress) for name, member in self._members.items()}
        metrics = {
            f"{key}_{name}": v for name in updates for key, v in updates[name].metrics.items()
        }
        priorities = [one.priorities for one in updates.values() if one.priorities is not None]
        return Update(metrics, torch.stack(priorities).mean(dim=0) if priorities else None)

    def weights(self) -> Tree:
        return merge(**{name: member.weights() for name, member in self._members.items()})

    def load_weights(self, weights: Tree) -> None:
        for name, member in self._members.items():
            member.load_weights(part_of(weights, name))

    def state_dict(self) -> Tree:
        return merge(**{name: member.state_dict() for name, member in self._members.items()})

    def load_state_dict(self, state: Tree) -> None:
        for name, member in self._members.items():
            member.load_state_dict(part_of(state, name))

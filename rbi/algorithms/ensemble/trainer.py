"""The update of an ensemble."""

from collections.abc import Callable, Mapping

import torch

from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.algorithms.common.trainer import BaseTrainer
from rbi.interfaces import Arrays, Batch, Progress, Tensors, Trainer, Update, never


class EnsembleTrainer(BaseTrainer):
    """Trains every member on every batch. A sample's priority is the mean of theirs."""

    def __init__(self, members: Mapping[str, Trainer]) -> None:
        self._members = self.saved = members

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        updates = {name: member.update(batch, progress) for name, member in self._members.items()}
        metrics = {
            f"{key}_{name}": v for name in updates for key, v in updates[name].metrics.items()
        }
        priorities = [one.priorities for one in updates.values() if one.priorities is not None]
        return Update(metrics, torch.stack(priorities).mean(dim=0) if priorities else None)

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        for member in self._members.values():
            member.observe(new_rows, progress)

    def weights(self) -> Tensors:
        return with_prefixes(**{name: member.weights() for name, member in self._members.items()})

    def load_weights(self, weights: Tensors) -> None:
        for name, member in self._members.items():
            member.load_weights(strip_prefix(weights, name))

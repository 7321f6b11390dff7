"""What every trainer has in common: publishing, saving and loading its state."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping

from rbi.algorithms.common.state import Stateful, load_part
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.interfaces import Batch, Preprocess, Progress, Tensors, Update, never


class BaseTrainer(ABC):
    """The parts of the `Trainer` protocol that follow from two attributes."""

    published: Stateful
    """The module whose weights the policies get."""
    saved: Mapping[str, Stateful]
    """What a checkpoint holds, by the prefix that it is stored under."""

    @abstractmethod
    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update: ...

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        return None

    def weights(self) -> Tensors:
        return self.published.state_dict()

    def load_weights(self, weights: Tensors) -> None:
        self.published.load_state_dict(weights)

    def state_dict(self) -> Tensors:
        return with_prefixes(**{name: part.state_dict() for name, part in self.saved.items()})

    def load_state_dict(self, state: Tensors) -> None:
        for name, part in self.saved.items():
            load_part(part, strip_prefix(state, name), name)

"""A built-in trainer together with the objects that change it."""

from collections.abc import Callable

from rbi.algorithms.common.state import load_module
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.algorithms.extension.acting import acting_modules
from rbi.algorithms.extension.steps import OWN
from rbi.algorithms.extension.training import TrainingHooks
from rbi.interfaces import Arrays, Batch, Preprocess, Progress, Tensors, Trainer, Update, never


def extended(trainer: Trainer, hooks: TrainingHooks) -> Trainer:
    """Return the trainer that a run uses, which is `trainer` itself if nothing changes it."""
    return ExtendedTrainer(trainer, hooks) if hooks.extension else trainer


class ExtendedTrainer:
    """Calls the hooks around each update, and publishes and saves the objects' own state."""

    def __init__(self, trainer: Trainer, hooks: TrainingHooks) -> None:
        self.trainer, self._hooks = trainer, hooks
        self._published = acting_modules(hooks.extension)

    def update(
        self, batch: Batch, progress: Progress, should_stop: Callable[[], bool] = never
    ) -> Update:
        self._hooks.extension.follow_schedules(progress)
        self._hooks.call("before_update")
        update = self.trainer.update(batch, progress, should_stop)
        self._hooks.call("after_update")
        self._hooks.own.after_update()
        return update

    def observe(self, new_rows: Arrays, progress: Progress) -> None:
        self.trainer.observe(new_rows, progress)

    def preprocessor(self, progress: Progress, ahead: int) -> Preprocess | None:
        return self.trainer.preprocessor(progress, ahead)

    def weights(self) -> Tensors:
        return {**self.trainer.weights(), **with_prefixes(**{OWN: self._published.state_dict()})}

    def load_weights(self, weights: Tensors) -> None:
        load_module(self._published, strip_prefix(weights, OWN))
        self.trainer.load_weights({k: v for k, v in weights.items() if not k.startswith(f"{OWN}.")})

    def state_dict(self) -> Tensors:
        return {**self.trainer.state_dict(), **with_prefixes(**{OWN: self._hooks.own.state_dict()})}

    def load_state_dict(self, state: Tensors) -> None:
        # First, since it names a module whose shape has changed, and the optimiser would not.
        self._hooks.own.load_state_dict(strip_prefix(state, OWN))
        self.trainer.load_state_dict(state)

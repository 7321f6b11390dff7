"""The weights that a launch starts from, for --init-from and --from-best."""

from rbi.interfaces import Trainer
from rbi.runtime.common.weights import to_tensors
from rbi.runtime.launch.run_plan import PreparedRun


def load_initial_weights(prepared: PreparedRun, trainer: Trainer) -> None:
    """Give the trainer the weights that the launch asks for, if any. It keeps its other ones."""
    if prepared.initial:
        trainer.load_weights({**trainer.weights(), **to_tensors(prepared.initial.weights.arrays)})

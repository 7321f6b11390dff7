"""A test for your own algorithm, to call from a script or from pytest."""

import copy
import gc
import logging
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import replace
from logging.handlers import BufferingHandler
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from rbi.algorithms.extension import own_state
from rbi.algorithms.registry import find_algorithm
from rbi.api import train
from rbi.config.config import all_keys
from rbi.config.overrides import from_argument
from rbi.config.resolve import new_config
from rbi.envs.games import find_game
from rbi.errors import RbiError
from rbi.imports import absolute_reference, short_reference
from rbi.interfaces import Batch, Update
from rbi.runtime.launch.objects import reference_to
from rbi.settings import flatten
from rbi.tools.callbacks import Callback, Training

__all__ = ["check_algorithm"]

_SMALL = {
    "seed": 0,
    "steps": 1024,
    "batch": 128,
    "actors.count": 1,
    "actors.num_envs": 4,
    "actors.chunk_steps": 16,
    "eval.at_start": False,
    "eval.episodes": 2,
    "eval.max_frames": 200,
    "learner.device": "cpu",
}
_SMALL_REPLAY = {"batch": 16, "replay.warmup": 256}


def check_algorithm(
    algorithm: type | str, game: Any = None, config: Mapping[str, Any] | None = None
) -> None:
    """Train an algorithm for a few seconds in a temporary folder, resume it, and check it.

    It has to train and be evaluated. Each of its parameters has to get a gradient and change, all
    its state has to be saved, and after a resume it has to make the same next update.

    Args:
        algorithm: A subclass of `rbi.Algorithm` or of `rbi.core.Method`, or its name.
        game: Anything that `rbi.train` takes. The default is CartPole, or else Pendulum.
        config: Settings on top of the `quick` preset, which is cut down to 1,024 steps.

    Raises:
        RbiError: The run failed, or a check did. The message names each fault.
    """
    name = absolute_reference(reference_to(algorithm))
    keys, spec = all_keys(name), find_algorithm(name)
    game = game or ("CartPole-v1" if "Discrete" in spec.action_kinds else "Pendulum-v1")
    small = _SMALL | (_SMALL_REPLAY if "replay.warmup" in keys else {})
    values = {"preset": "quick"} | {key: value for key, value in small.items() if key in keys}
    values |= dict(flatten(config or {}))
    if "replay.warmup" in keys and "replay_ratio" in keys:
        resolved = new_config(name, find_game(reference_to(game)), "quick", from_argument(values))
        # The ratio counts steps, so long sequences need a higher one for as many updates.
        length = resolved.values().get("sequence.length", 1)
        values = {"replay_ratio": max(1.0, length / 16)} | values
    with tempfile.TemporaryDirectory() as folder, _state_warnings() as warnings:
        options: dict[str, Any] = {"run_dir": Path(folder, "run"), "serial": True, "quiet": True}
        first = _FirstLaunch()
        run = train(algorithm, game, values, callbacks=[first], **options)
        if first.batch is None:
            raise RbiError(f"There was no update in {run.steps:,} steps. Give more `steps`.")
        untrained, resumed = list(first.untrained()), _Resumed(first)
        train(algorithm, game, steps=run.steps * 5 // 4, callbacks=[resumed], **options)
        faults = [*untrained, *(one.getMessage() for one in warnings), *resumed.faults]
    if faults:
        lines = "".join(f"\n- {fault}" for fault in dict.fromkeys(faults))
        raise RbiError(f"{short_reference(name)} does not pass the check:{lines}")


class _FirstLaunch(Callback):
    """Notes which parameters get a gradient, and keeps the trainer and its last batch."""

    def __init__(self) -> None:
        self._with_gradient: set[Tensor] = set()
        self.batch: Batch | None = None

    def on_start(self, training: Training) -> None:
        self.trainer = training._learner.trainer
        # A state dict holds detached tensors, which share their memory with the parameters.
        names = {one.data_ptr(): name for name, one in self.trainer.state_dict().items()}
        self._parameters = {
            names[one.data_ptr()]: (one, one.detach().clone())
            for one in gc.get_objects()
            if type(one) is nn.Parameter and one.requires_grad and one.data_ptr() in names
        }
        for parameter, _ in self._parameters.values():
            parameter.register_post_accumulate_grad_hook(self._note_gradient)
        update = self.trainer.update

        def keeping_the_batch(batch: Batch, *arguments: Any) -> Update:
            self.batch = copy.deepcopy(replace(batch, preprocessed=None))
            return update(batch, *arguments)

        self.trainer.update = keeping_the_batch  # type: ignore[method-assign, assignment]

    def untrained(self) -> Iterator[str]:
        """Yield a message for each parameter that has not been trained."""
        for name, (parameter, at_start) in self._parameters.items():
            if parameter not in self._with_gradient:
                yield f"{name} never got a gradient. Use it in a loss, or freeze it."
            elif torch.equal(parameter, at_start):
                yield f"{name} got a gradient, but never changed. Give it to an optimiser."

    def _note_gradient(self, parameter: Tensor) -> None:
        if parameter.grad is not None and parameter.grad.any():
            self._with_gradient.add(parameter)


class _Resumed(Callback):
    """Compares the resumed trainer's next update with that of the trainer that was saved."""

    def __init__(self, first: _FirstLaunch) -> None:
        self._first = first
        self.faults: list[str] = []

    def on_start(self, training: Training) -> None:
        results = []
        for trainer in (self._first.trainer, training._learner.trainer):
            assert self._first.batch is not None
            torch.manual_seed(0)
            update = trainer.update(copy.deepcopy(self._first.batch), training._learner.progress)
            results.append({**update.metrics, **trainer.state_dict()})
        saved, resumed = results
        if differing := [name for name in saved if not _same(saved[name], resumed.get(name))]:
            self.faults.append(
                f"The update after a resume differs, in {', '.join(differing[:3])}. Keep all state "
                "in parameters and buffers, and take random numbers from torch's global generator."
            )


def _same(first: Tensor, second: Tensor | None) -> bool:
    return second is not None and torch.allclose(first, second, rtol=1e-5, atol=1e-7)


@contextmanager
def _state_warnings() -> Iterator[list[logging.LogRecord]]:
    """Collect the warnings of state that can't be saved."""
    handler, logger = BufferingHandler(capacity=10**6), logging.getLogger(own_state.__name__)
    logger.addHandler(handler)
    try:
        yield handler.buffer
    finally:
        logger.removeHandler(handler)

"""Decides when a trainer's gradient steps are compiled, and calls each in the form that it has."""

import logging
import time
from collections.abc import Callable, Collection, Hashable
from typing import Any, Literal, TypeVar, cast

import torch

from rbi.runtime.compilation.arguments import Leaf, flatten
from rbi.runtime.compilation.builds import Build, BuildError
from rbi.runtime.compilation.variants import Variant

_Step = TypeVar("_Step", bound=Callable[..., Any])
_Variants = dict[Hashable, Variant]

_WATCHED_CALL = 2
"""A shape that comes only once is not worth a look. The call after this one is recorded."""
_MOST_VARIANTS = 6
_MOST_SHAPES = 1000
_WORTHWHILE_SECONDS = 90.0
"""The time in gradient steps that a run must have left, since a build takes about a minute."""
_TRIAL_SECONDS = 3.0
_SERIAL_SECONDS = 0.003
"""What a serial run counts for each gradient step, since it must not depend on a clock."""
_MOST_OPERATIONS = 6000
"""A larger graph, such as that of an LSTM on long sequences, takes many minutes to build."""
_log = logging.getLogger(__name__)


class Compiler:
    """Wraps the steps of one trainer. A step that it can't compile stays eager."""

    def __init__(
        self,
        setting: bool | Literal["auto"],
        device: torch.device,
        scheduled: Collection[str] = (),
        is_serial: bool = False,
    ) -> None:
        """`setting` is learner.compile, and `scheduled` are the config keys with a schedule."""
        self._setting = setting
        self._device, self._scheduled, self._is_serial = device, scheduled, is_serial
        self._waits = setting is True or is_serial
        # A CUDA graph takes a moment to capture, so it pays in any run.
        self.is_recording = bool(setting) if device.type == "cuda" else setting is True
        """Whether steps are compiled as they come, so that their shapes should vary little."""
        self._building: list[tuple[Variant, Build]] = []
        self._eager_seconds = self._first_fraction = 0.0
        self.compiled_calls = 0

    def __call__(self, step: _Step, /) -> _Step:
        variants: _Variants = {}

        def compiled(*args: Any, **kwargs: Any) -> Any:
            return self._call(step, variants, args, kwargs)

        return cast(_Step, compiled) if self._setting else step

    def is_ready(self, fraction: float) -> bool:
        """Take up the builds that are done, and return whether the next update can start.

        Call it between updates, with the fraction of the run that is done.
        """
        if self._setting == "auto" and not self.is_recording:
            self.is_recording = self._is_long(fraction)
        try:
            while self._building and self._building[0][1].poll(is_urgent=self._waits):
                self._building.pop(0)[0].load()
        except (BuildError, OSError) as error:
            self._give_up(str(error))
        return not (self._building and self._waits)

    def close(self) -> None:
        while self._building:
            self._building.pop()[1].close()

    def _is_long(self, fraction: float) -> bool:
        if not self._eager_seconds:
            self._first_fraction = fraction
        done = fraction - self._first_fraction
        is_measured = self._eager_seconds > _TRIAL_SECONDS and done > 0
        return is_measured and self._eager_seconds * (1 - fraction) / done > _WORTHWHILE_SECONDS

    def _call(self, step: Callable[..., Any], variants: _Variants, args: Any, kwargs: Any) -> Any:
        if not self.is_recording and not variants:
            started = time.perf_counter()
            result = step(*args, **kwargs)
            seconds = _SERIAL_SECONDS if self._is_serial else time.perf_counter() - started
            self._eager_seconds += seconds
            return result
        leaves: list[Leaf] = []
        try:
            structure = flatten((args, kwargs), leaves)
            variant = variants.get(structure)
        except TypeError:
            self._give_up("one of its arguments has a gradient, or is no tensor or constant")
            return step(*args, **kwargs)
        if variant and not variant.check(leaves):
            self._give_up("the compiler's result differs from PyTorch's own")
        if variant and variant.is_compiled:
            self.compiled_calls += 1
            return variant.run(leaves)
        if len(variants) == _MOST_SHAPES:
            self._give_up("the shapes or the constants in its arguments keep changing")
        if not self.is_recording:
            return step(*args, **kwargs)
        variant = variant or variants.setdefault(structure, Variant(step, structure, self._device))
        variant.calls += 1
        has_room = sum(one.operations > 0 for one in variants.values()) < _MOST_VARIANTS
        if variant.calls == _WATCHED_CALL and has_room:
            result = variant.watch(leaves, self._scheduled)
        elif variant.calls == _WATCHED_CALL + 1 and variant.operations:
            result = variant.record(leaves)
        else:
            return step(*args, **kwargs)
        self._follow_up(variant)
        return result

    def _follow_up(self, variant: Variant) -> None:
        """Act on what watching or recording a variant has shown."""
        is_large = self._device.type == "cpu" and variant.operations > _MOST_OPERATIONS
        if variant.obstacles:
            self._give_up(variant.obstacles[0])
        elif self._setting == "auto" and is_large:
            self._give_up("it is so large that only learner.compile = true compiles it")
        elif variant.build:
            if not variant.build.path.exists() and not self._building:
                how = ", which takes about a minute" if self._waits else " in the background"
                _log.info("The gradient step is being compiled%s.", how)
            self._building.append((variant, variant.build))

    def _give_up(self, reason: str) -> None:
        """Compile nothing more, and say why once. The steps that have been compiled stay so."""
        if self._setting:
            level = logging.WARNING if self._setting is True else logging.INFO
            _log.log(level, "The gradient step is not compiled, because %s.", reason.rstrip("."))
        self._setting = self.is_recording = False
        self.close()

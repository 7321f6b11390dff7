"""Decides when a trainer's gradient steps are compiled, and calls each in the form that it has."""

import logging
import time
from collections.abc import Callable, Collection, Hashable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any, Literal, TypeVar, cast

import torch
from torch import Tensor

from rbi.networks.capture import cannot_capture, capturing
from rbi.runtime.compilation.arguments import Leaf, flatten, unflatten
from rbi.runtime.compilation.builds import Build, BuildError, require_compiler
from rbi.runtime.compilation.cuda_graphs import CudaGraph
from rbi.runtime.compilation.library import Library
from rbi.runtime.compilation.obstacles import watching
from rbi.runtime.compilation.tracing import trace

_Step = TypeVar("_Step", bound=Callable[..., Any])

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
"""A larger graph, such as that of an LSTM on long sequences, takes ten minutes or more to build."""
_log = logging.getLogger(__name__)


@dataclass
class _Variant:
    """A step for one structure of its arguments."""

    calls: int = 0
    is_suitable: bool = False
    run: Callable[[Sequence[Leaf]], list[Tensor]] | None = None
    results: Hashable = None
    """The structure of what it returns."""
    state: list[Tensor] = field(default_factory=list)
    outputs: int = 0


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
        # CUDA graphs have not been run on a GPU, so they have to be asked for.
        self._setting = False if setting == "auto" and device.type == "cuda" else setting
        self._device, self._scheduled, self._is_serial = device, scheduled, is_serial
        self._waits = setting is True or is_serial
        self.is_recording = setting is True
        """Whether steps are compiled as they come, so that their shapes should vary little."""
        self._builds: list[tuple[Build, _Variant]] = []
        self._eager_seconds, self._first_fraction = 0.0, cast(float | None, None)
        self.calls = self.compiled_calls = 0

    def __call__(self, step: _Step, /) -> _Step:
        variants: dict[Hashable, _Variant] = {}

        def compiled(*args: Any, **kwargs: Any) -> Any:
            return self._call(lambda pair: step(*pair[0], **pair[1]), variants, (args, kwargs))

        return cast(_Step, compiled) if self._setting else step

    def is_ready(self, fraction: float) -> bool:
        """Take up the builds that are done, and return whether the next update can start.

        Call it between updates, with the fraction of the run that is done.
        """
        if self._setting == "auto" and not self.is_recording:
            self.is_recording = self._is_long(fraction)
        try:
            while self._builds and self._builds[0][0].poll():
                build, variant = self._builds.pop(0)
                library = Library(build.path, variant.state, variant.outputs)
                variant.run = partial(self._on_tensors, library)
                _log.debug("A compiled gradient step was loaded from %s.", build.path)
        except (BuildError, OSError) as error:
            self._give_up(str(error))
        return not (self._builds and self._waits)

    def close(self) -> None:
        while self._builds:
            self._builds.pop()[0].close()

    def _is_long(self, fraction: float) -> bool:
        if self._first_fraction is None or not self._eager_seconds:
            self._first_fraction = fraction
        done = fraction - self._first_fraction
        is_measured = self._eager_seconds > _TRIAL_SECONDS and done > 0
        return is_measured and self._eager_seconds * (1 - fraction) / done > _WORTHWHILE_SECONDS

    def _call(self, step: Callable[..., Any], variants: dict[Hashable, _Variant], args: Any) -> Any:
        self.calls += 1
        if not self.is_recording and not variants:
            started = time.perf_counter()
            result = step(args)
            self._eager_seconds += (
                _SERIAL_SECONDS if self._is_serial else time.perf_counter() - started
            )
            return result
        leaves: list[Leaf] = []
        structure = flatten(args, leaves)
        if (variant := variants.get(structure)) is None:
            variant = _Variant()
            if len(variants) < _MOST_SHAPES:
                variants[structure] = variant
        if variant.run:
            self.compiled_calls += 1
            return unflatten(variant.results, iter(variant.run(leaves)))
        variant.calls += 1
        has_room = sum(one.is_suitable for one in variants.values()) < _MOST_VARIANTS
        is_watched = variant.calls == _WATCHED_CALL and has_room
        is_recorded = variant.calls == _WATCHED_CALL + 1 and variant.is_suitable
        if self.is_recording and (is_watched or is_recorded):
            prepare = self._watch if is_watched else self._record
            if results := self._capture(prepare, step, structure, leaves, variant):
                return results[0]
        return step(args)

    def _capture(
        self,
        prepare: Callable[[Callable[..., list[Tensor]], list[Tensor], _Variant], None],
        step: Callable[..., Any],
        structure: Hashable,
        leaves: list[Leaf],
        variant: _Variant,
    ) -> list[Any]:
        """Have `prepare` call the step on tensors. Return its result in a list, if it has one."""
        results = []

        def flat_step(*tensors: Tensor) -> list[Tensor]:
            result, outputs = step(unflatten(structure, iter(tensors))), list[Any]()
            variant.results, variant.outputs = flatten(result, outputs), len(outputs)
            if not all(isinstance(one, Tensor) for one in outputs):
                cannot_capture("it returns a float, and not a tensor")
            results.append(result)
            return outputs

        with capturing() as obstacles:
            try:
                prepare(flat_step, [self._tensor(leaf).detach() for leaf in leaves], variant)
            except BuildError as error:
                obstacles.append(str(error))
            except Exception as error:  # If it is the step's own, the eager call raises it again.
                _log.debug("A gradient step could not be recorded.", exc_info=True)
                obstacles.append(f"recording it failed ({type(error).__name__}: {error})")
        if obstacles:
            self._give_up(obstacles[0])
        # What a CUDA graph's capture returns has not been computed.
        return [] if prepare == self._record and self._device.type == "cuda" else results

    def _watch(
        self, step: Callable[..., list[Tensor]], inputs: list[Tensor], variant: _Variant
    ) -> None:
        if self._device.type == "cpu":
            require_compiler()
        versions = [one._version for one in inputs]
        with watching(self._device, self._scheduled):
            step(*inputs)
        if versions != [one._version for one in inputs]:
            cannot_capture("it changes its arguments")
        variant.is_suitable = True

    def _record(
        self, step: Callable[..., list[Tensor]], inputs: list[Tensor], variant: _Variant
    ) -> None:
        if self._device.type == "cuda":
            variant.run = CudaGraph(step, inputs, self._device)
            return
        graph = trace(step, inputs)
        if self._setting == "auto" and graph.operations > _MOST_OPERATIONS:
            raise BuildError("its graph is so large that only learner.compile = true builds it")
        build, variant.state = Build(graph.code, [*inputs, *graph.state]), graph.state
        if not build.path.exists() and not self._builds:
            meanwhile = "" if self._waits else ", while training goes on"
            _log.info("The gradient step is being compiled%s, in about a minute.", meanwhile)
        self._builds.append((build, variant))

    def _on_tensors(self, library: Library, leaves: Sequence[Leaf]) -> list[Tensor]:
        return library([self._tensor(leaf) for leaf in leaves])

    def _tensor(self, leaf: Leaf) -> Tensor:
        return leaf if isinstance(leaf, Tensor) else torch.full((), leaf, device=self._device)

    def _give_up(self, reason: str) -> None:
        """Compile nothing more. The steps that have been compiled stay so."""
        level = logging.WARNING if self._setting is True else logging.INFO
        _log.log(level, "The gradient step is not compiled, because %s.", reason.rstrip("."))
        self._setting = self.is_recording = False
        self.close()

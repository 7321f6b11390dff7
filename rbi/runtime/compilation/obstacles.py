"""Watches one call of a gradient step for whatever a recording of it would get wrong.

A recording repeats tensor operations, and no Python. So the step must not read a tensor's value,
and a user's part of it must do the same at every call.
"""

import itertools
import sys
import traceback
import warnings
from collections.abc import Collection, Iterator
from contextlib import contextmanager, nullcontext
from pathlib import Path
from types import FrameType
from typing import Any

import torch
from torch import Tensor
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

from rbi.networks.capture import cannot_capture
from rbi.runtime.compilation.user_code import is_library, is_users, problems

_READS = {"tolist", "numpy", "__array__", "__dlpack__", "__repr__", "__format__", "__set__"}
"""What takes a tensor's values or its storage without an operation that a recording would see."""
_WAITS = {"synchronize", "query", "empty_cache"}
"""The functions and methods of `torch.cuda` that a capture forbids, and that give no warning."""


@contextmanager
def watching(device: torch.device, scheduled: Collection[str]) -> Iterator["Operations"]:
    """Report each obstacle in this block to `cannot_capture`. `scheduled` are the config's keys."""
    seen, debugger = set(), sys.gettrace()

    def on_call(frame: FrameType, event: str, _: object) -> None:
        if frame.f_code not in seen:
            seen.add(frame.f_code)
            if device.type == "cuda" and _is_wait(frame):
                cannot_capture(f"{_place()} waits for the GPU")
            if is_users(frame) and (problem := next(problems(frame, scheduled), None)):
                cannot_capture(f"{frame.f_code.co_qualname} {problem}")

    waits = _reporting_waits() if device.type == "cuda" else nullcontext()
    with waits, Operations() as operations, _Methods(device):
        # The first operation in a mode imports modules, which are not the user's.
        torch.zeros((), device=device)
        sys.settrace(on_call)
        try:
            yield operations
        finally:
            sys.settrace(debugger)


def _is_wait(frame: FrameType) -> bool:
    module = str(frame.f_globals.get("__name__"))
    return module.startswith(("torch.cuda", "torch.accelerator")) and frame.f_code.co_name in _WAITS


@contextmanager
def _reporting_waits() -> Iterator[None]:
    """Report what makes the host wait for the GPU, which would break off a CUDA graph's capture.

    Other warnings are dropped, since the step's first call has shown them.
    """

    def on_warning(message: object, *_: object) -> None:
        if "synchronizing CUDA operation" in str(message):
            cannot_capture(f"{_place()} waits for the GPU")

    before = torch.cuda.get_sync_debug_mode()
    with warnings.catch_warnings(action="always"):
        warnings.showwarning = on_warning  # type: ignore[assignment]
        torch.cuda.set_sync_debug_mode("warn")
        try:
            yield
        finally:
            torch.cuda.set_sync_debug_mode(before)


class Operations(TorchDispatchMode):
    """Looks at each tensor operation, and keeps their `count`."""

    count = 0

    def __torch_dispatch__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.count += 1
        if func in (torch.ops.aten.index.Tensor, torch.ops.aten.index_put_.default):
            if any(index is not None and index.dtype == torch.bool for index in args[1]):
                cannot_capture(f"{_place()} selects by a mask, so its shapes vary")
        elif torch.Tag.dynamic_output_shape in func.tags:
            cannot_capture(f"{_place()} makes a tensor whose shape varies")
        elif torch.Tag.data_dependent_output in func.tags:
            cannot_capture(f"{_place()} reads a tensor's value")
        elif (kwargs or {}).get("generator"):
            cannot_capture(f"{_place()} samples from a generator of its own")
        return func(*args, **(kwargs or {}))


class _Methods(TorchFunctionMode):
    def __init__(self, device: torch.device) -> None:
        super().__init__()
        self._on_gpu = device.type == "cuda"

    def __torch_function__(self, func: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        is_gradient = getattr(getattr(func, "__self__", None), "__name__", "") == "grad"
        if func.__name__ in _READS and not is_gradient:
            cannot_capture(f"{_place()} reads or replaces a tensor's values")
        result = func(*args, **(kwargs or {}))
        if self._on_gpu and isinstance(result, Tensor) and result.is_cpu:
            cannot_capture(f"{_place()} computes on the CPU")
        return result


def _place() -> str:
    """Name the innermost line of the step that is running, and preferably one of a user's."""
    frames = [frame for frame, _ in traceback.walk_stack(sys._getframe())]
    in_step = itertools.takewhile(lambda one: one.f_code.co_name != "_flat_step", frames)
    modules = {one: one.f_globals.get("__name__") for one in in_step}
    own = [one for one, name in modules.items() if name != __name__ and not is_library(name)]
    found = next(filter(is_users, own), own[0] if own else None)
    return f"{Path(found.f_code.co_filename).name}, line {found.f_lineno}," if found else "it"

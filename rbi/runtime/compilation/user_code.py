"""Judges whether a user's function does the same at every call, so that a recording can replace it.

It errs on the side of no: the function may use torch, rbi, numbers and other such functions.
"""

import dis
import inspect
import itertools
import sys
from collections.abc import Collection, Iterator
from types import FrameType, ModuleType
from typing import Any

import torch
from torch import Tensor, nn

_STORES = {"STORE_ATTR", "STORE_GLOBAL", "DELETE_ATTR", "DELETE_GLOBAL", "IMPORT_NAME"}
_PURE_PACKAGES = {"torch", "rbi", "math", "functools", "itertools", "operator", "dataclasses"}
_IMPURE_BUILTINS = {"print", "open", "input", "next", "setattr", "vars", "globals", "eval", "exec"}
_COMPREHENSIONS = {"<listcomp>", "<dictcomp>", "<setcomp>", "<genexpr>"}
_CONSTANTS = (int, float, str, type(None), torch.dtype, torch.device, Tensor, nn.Module)
"""A tensor counts, since a recording reads its memory anew each time."""


def is_library(module: str | None) -> bool:
    package = _package(module)
    return package in sys.stdlib_module_names or package in ("numpy", "torch", "typing_extensions")


def is_users(frame: FrameType) -> bool:
    """Return whether a frame runs code that is not known to suit a recording."""
    module = frame.f_globals.get("__name__") or ""
    if frame.f_code.co_filename == "<string>" and frame.f_code.co_name in ("__init__", "<lambda>"):
        return False  # The constructor of a dataclass or a named tuple.
    is_ours = _package(module) == "rbi" and not module.startswith("rbi.methods")
    return not is_ours and not is_library(module)


def problems(frame: FrameType, scheduled: Collection[str]) -> Iterator[str]:
    """Yield what may make a function, which is about to run, differ from one call to the next.

    `scheduled` are the config keys that have a schedule.
    """
    code, given = frame.f_code, frame.f_locals
    owners = [given["self"]] if "self" in given else []
    owners += [m for one in given.values() if isinstance(one, nn.Module) for m in one.modules()]
    # A comprehension's free variables are the locals of a function that has been judged.
    outer = () if code.co_name in _COMPREHENSIONS else set(code.co_freevars) - {"self", "__class__"}
    changing = {"progress", *(key.rpartition(".")[2] for key in scheduled)}
    for instruction, following in itertools.pairwise(dis.get_instructions(code)):
        operation, name = instruction.opname, instruction.argval
        if operation in _STORES or (operation == "STORE_DEREF" and name in code.co_freevars):
            yield f"sets `{name}`"
        elif operation in ("LOAD_ATTR", "LOAD_METHOD"):
            if name in changing:
                yield f"reads `{name}`, which changes during the run"
            elif name == "settings" and scheduled and following.opname != "LOAD_ATTR":
                yield "passes on `settings`, which change during the run"
            elif not all(_is_constant(inspect.getattr_static(one, name, None)) for one in owners):
                yield f"uses `{name}`, which may change"
        elif operation == "LOAD_GLOBAL" and name not in frame.f_globals:
            if name in _IMPURE_BUILTINS:
                yield f"uses `{name}`"
        elif operation == "LOAD_GLOBAL" or (instruction.opcode in dis.hasfree and name in outer):
            names = frame.f_globals if operation == "LOAD_GLOBAL" else given
            if not _is_constant(names.get(name)):
                yield f"uses `{name}`, which is neither torch nor a constant"


def _is_constant(value: Any) -> bool:
    """Return whether a value can't change, or is code whose own calls will be judged."""
    if isinstance(value, tuple | frozenset):
        return all(map(_is_constant, value))
    if isinstance(value, (*_CONSTANTS, property, staticmethod, classmethod)):
        return True
    if isinstance(value, ModuleType):
        return _package(value.__name__) in _PURE_PACKAGES
    if inspect.isclass(value) or inspect.isroutine(value):
        module = getattr(value, "__module__", None)
        if _package(module) in _PURE_PACKAGES:
            return True
        members = [one for name, one in getattr(value, "__dict__", {}).items() if name[0] != "_"]
        return bool(module) and not is_library(module) and all(map(_is_constant, members))
    is_frozen = getattr(getattr(value, "__dataclass_params__", None), "frozen", False)
    return is_frozen or _package(type(value).__module__) == "rbi"


def _package(module: str | None) -> str:
    return (module or "").partition(".")[0]

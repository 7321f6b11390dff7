"""Write down the definitions that an object is made of, when no file of its own holds them."""

import ast
import dis
import functools
import linecache
import sys
import textwrap
from collections.abc import Iterator
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

import gymnasium

from rbi.envs.factory import is_environment
from rbi.runs.user_code.digest import parsed, short_hash
from rbi.runs.user_code.modules import Module, modules_named

_UNRECORDED = ("seed", "__module__", "__doc__", "__firstlineno__", "__static_attributes__")
"""Names whose values differ between the seeds of one method, or with the layout."""


class Definitions:
    """The functions, classes and constants that an object reaches in a notebook or a script.

    `lines` holds them as Python source, which is for reading and for a digest, and need not run.
    `modules` are the modules that define the rest. The state of an instance is not recorded.
    """

    def __init__(self) -> None:
        self.lines: list[str] = []
        self.modules: list[Module] = []
        self._seen: dict[int, Any] = {}

    def add_id(self, env_id: str) -> None:
        """Add what a Gymnasium id is registered with."""
        spec = gymnasium.registry[env_id]
        for entry_point in (spec.entry_point, spec.vector_entry_point):
            if not isinstance(entry_point, str):
                self.add(entry_point)
                continue
            source, _, name = entry_point.partition(":")
            if source == "__main__":
                self.add(getattr(sys.modules[source], name, None))
            else:
                self.modules += modules_named(source)

    def add(self, value: Any) -> None:
        """Add an object, and all that it uses."""
        if _is_constant(value) or id(value) in self._seen:
            return
        self._seen[id(value)] = value
        if isinstance(value, ModuleType):
            self._add_module(value.__name__)
        elif isinstance(value, FunctionType):
            self.lines += self._function(value)
        elif isinstance(value, type):
            self.lines += self._class(value)
        elif isinstance(value, functools.partial):
            self.add(value.func)
            arguments = {f"argument_{i}": one for i, one in enumerate(value.args)}
            self.lines += self._bindings(arguments | value.keywords)
        elif isinstance(value, MethodType):
            self.add(value.__self__)
        elif isinstance(value, list | tuple | dict):
            self._add_members(value.values() if isinstance(value, dict) else value)
        else:
            self.add(type(value))
            if _holds_code(value):
                self._add_members(getattr(value, "__dict__", {}).values(), in_containers=True)

    def _add_members(self, members: Any, in_containers: bool = False) -> None:
        for member in list(members):
            if _holds_code(member) or (in_containers and isinstance(member, list | tuple | dict)):
                self.add(member)

    def _add_module(self, name: str) -> bool:
        """Add the module of that name. Return False for a notebook or the running script."""
        if name == "__main__" or name not in sys.modules:
            return False
        self.modules += filter(None, [Module.of(sys.modules[name])])
        return True

    def _bindings(self, values: dict[str, Any]) -> list[str]:
        """Return a line for each constant among named values, and add the other values."""
        lines = []
        for name, value in values.items():
            if name not in _UNRECORDED and _is_constant(value):
                lines.append(f"{name if name.isidentifier() else '_'} = {value!r}")
            self._add_used(value)
        return lines

    def _add_used(self, value: Any) -> None:
        if isinstance(value, str) and value in gymnasium.registry:
            self.add_id(value)
        self.add(value)

    def _function(self, function: FunctionType) -> list[str]:
        """Return the lines of a function, after those of the constants that it reads."""
        code, namespace = function.__code__, function.__globals__
        self.add(getattr(function, "__wrapped__", None))
        used: dict[str, Any] = {}
        for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
            try:
                used[name] = cell.cell_contents
            except ValueError:  # The variable has no value yet.
                continue
        if self._add_module(namespace.get("__name__", "")):
            is_own = (module := Module.of(sys.modules[namespace["__name__"]])) and module.is_own
            return self._bindings(used) if is_own else []
        positional = reversed(code.co_varnames[: code.co_argcount])
        used |= dict(zip(positional, reversed(function.__defaults__ or ()), strict=False))
        used |= function.__kwdefaults__ or {}
        last = None
        for step in (step for one in _nested(code) for step in dis.get_instructions(one)):
            if step.opname == "LOAD_GLOBAL" and step.argval in namespace:
                last = used[step.argval] = namespace[step.argval]
            elif step.opname in ("LOAD_ATTR", "LOAD_METHOD") and isinstance(last, ModuleType):
                self.add(last := vars(last).get(step.argval))  # As in `package.module.name`.
            else:
                last = None
                self._add_used(step.argval if step.opname == "LOAD_CONST" else None)
        return [*self._bindings(used), _source_of(code)]

    def _class(self, cls: type) -> list[str]:
        """Return the lines of a class, with its methods and constants."""
        if self._add_module(cls.__module__):
            return []
        for base in cls.__bases__:
            self.add(base)
        body = []
        for name, member in vars(cls).items():
            held = [getattr(member, part, None) for part in ("__func__", "func", "fget", "fset")]
            if functions := [one for one in (member, *held) if isinstance(one, FunctionType)]:
                body += [line for function in functions for line in self._function(function)]
            else:
                body += self._bindings({name: member})
        header = f"class {cls.__name__}({', '.join(base.__name__ for base in cls.__bases__)}):"
        return [header, textwrap.indent("\n".join(body or ["pass"]), "    ")]


def _is_constant(value: Any) -> bool:
    if type(value) is tuple:
        return all(map(_is_constant, value))
    return value is None or type(value) in (bool, int, float, str, bytes)


def _holds_code(value: Any) -> bool:
    """Return whether a value may lead to the user's code, and is not just data."""
    return is_environment(value) or callable(value) or type(value).__module__ == "__main__"


def _nested(code: CodeType) -> Iterator[CodeType]:
    """Yield a function's code, and that of the functions and comprehensions within it."""
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _nested(constant)


def _source_of(code: CodeType) -> str:
    """Return a function's source or, if Python has not kept that, a digest of its bytecode."""
    tree = parsed("".join(linecache.getlines(code.co_filename)))
    nodes = [node for node in ast.walk(tree or ast.Pass()) if _defines(node, code)]
    if nodes:
        return ast.unparse(nodes[-1])  # Of nested lambdas, the innermost.
    steps = [step for one in _nested(code) for step in dis.get_instructions(one)]
    described = [(step.opname, _is_constant(step.argval) and step.argval) for step in steps]
    return f"bytecode({code.co_name!r}, {short_hash(repr(described))!r})"


def _defines(node: ast.AST, code: CodeType) -> bool:
    """Return whether a node is the `def` that `code` was compiled from, or a lambda around it."""
    if isinstance(node, ast.FunctionDef):
        first_line = node.decorator_list[0].lineno if node.decorator_list else node.lineno
        return (node.name, first_line) == (code.co_name, code.co_firstlineno)
    if not isinstance(node, ast.Lambda) or code.co_name != "<lambda>":
        return False
    # One line may hold several lambdas, and only the columns tell them apart.
    ends = [(line or 0, end) for _, line, _, end in code.co_positions() if end]
    start, end = (node.lineno, node.col_offset), (node.end_lineno, node.end_col_offset)
    return node.lineno == code.co_firstlineno and all(start < one <= end for one in ends)

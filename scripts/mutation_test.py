"""Checks that the tests of the maths and the trainers can fail.

    python scripts/mutation_test.py [TEXT ...]

It makes one small change (a mutant) at a time to each function, and runs the tests that call that
function. With TEXT, only the mutants whose description holds it are tried. A mutant that no
test notices needs a new test, or a reason in mutation_survivors.toml; otherwise the exit code is 1.

mutmut leaves out decorated functions, such as those under torch.no_grad, and a new process for
each mutant would spend its time on imports. So each mutant is patched into a fork of one pytest.
"""

import ast
import gc
import itertools
import multiprocessing
import os
import signal
import sys
import time
import tomllib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from types import CodeType, FrameType, FunctionType
from typing import Any, NamedTuple

import pytest
from _pytest.runner import runtestprotocol

ROOT = Path(__file__).resolve().parents[1]
SOURCES = (
    "ops/*.py",
    "algorithms/*/trainer.py",
    "algorithms/common/ema.py",
    "algorithms/common/value_losses.py",
    "algorithms/common/policy_improvement.py",
    "algorithms/common/rewards.py",
    "algorithms/common/transitions.py",
    "algorithms/gail/discriminator.py",
    "algorithms/on_policy/ppo.py",
    "algorithms/on_policy/rollout.py",
    *(f"algorithms/q_learning/{name}.py" for name in ("ape", "batch", "r2d2", "rbi*", "rule")),
)
TESTS = ["tests/ops", "tests/algorithms", "tests/methods", "tests/runtime/learner/test_learner.py"]
TESTS += ["-m", "not slow"]
_TEST_SECONDS = 60
_BUDGET_SECONDS, _HARMLESS_SECONDS = 20, 0.5
_KILLED = 3

_OPERATORS: dict[type, type] = {
    **{ast.Add: ast.Sub, ast.Sub: ast.Add, ast.Mult: ast.Div, ast.Div: ast.Mult},
    **{ast.Pow: ast.Mult, ast.FloorDiv: ast.Mult, ast.Mod: ast.FloorDiv, ast.BitAnd: ast.BitOr},
    **{ast.BitOr: ast.BitAnd, ast.And: ast.Or, ast.Or: ast.And},
    **{ast.Lt: ast.GtE, ast.LtE: ast.Gt, ast.Gt: ast.LtE, ast.GtE: ast.Lt},
    **{ast.Eq: ast.NotEq, ast.NotEq: ast.Eq},
}
_PAIRS = {"min": "max", "amin": "amax", "argmin": "argmax", "minimum": "maximum", "sum": "mean"}
_OPPOSITES = _PAIRS | {second: first for first, second in _PAIRS.items()}
_REMOVABLE = {"abs", "clamp", "detach", "exp", "log", "log1p", "relu", "sqrt", "square", "tanh"}
_REMOVABLE |= {"softmax", "log_softmax", "forward", "inverse", "cumsum", "cumprod", "sign"}


class Mutant(NamedTuple):
    file: Path
    function: str
    change: str
    code: CodeType
    """The compiled function."""

    def __str__(self) -> str:
        return f"{self.file.parent.name}/{self.file.name} {self.function}: {self.change}"


def variants(node: ast.AST) -> Iterator[ast.AST]:
    """Yield the nodes that may replace this one."""

    def changed(**fields: Any) -> ast.AST:
        return type(node)(**dict(ast.iter_fields(node)) | fields)

    match node:
        case ast.BinOp(op=op) | ast.AugAssign(op=op) | ast.BoolOp(op=op) if type(op) in _OPERATORS:
            yield changed(op=_OPERATORS[type(op)]())
            if isinstance(node, ast.BinOp) and not isinstance(op, ast.BitOr):
                yield from (node.left, node.right)
        case ast.Compare(ops=[comparison]) if type(comparison) in _OPERATORS:
            yield changed(ops=[_OPERATORS[type(comparison)]()])
        case ast.UnaryOp(operand=operand) if not isinstance(operand, ast.Constant):
            yield operand
        case ast.Constant(value=bool(value)):
            yield ast.Constant(not value)
        case ast.Constant(value=int(number) | float(number)):
            yield ast.Constant(number + 1)
        case ast.If() | ast.IfExp():
            yield from (changed(test=ast.Constant(value)) for value in (False, True))
        case ast.Expr(value=ast.Call()) if "super()" not in ast.unparse(node):
            yield ast.Pass()
        case ast.Call(func=ast.Attribute(value=owner, attr=name), args=arguments):
            if name in _OPPOSITES:
                yield changed(func=ast.Attribute(owner, _OPPOSITES[name], ast.Load()))
            if name in _REMOVABLE:
                yield arguments[0] if name in ("forward", "inverse") else owner


def places(node: ast.AST) -> Iterator[tuple[Any, Any]]:
    """Yield each (list, index) or (node, field) under a node, but for messages and annotations."""
    for field, value in ast.iter_fields(node):
        holders: list[tuple[Any, Any]]
        holders = [(value, i) for i in range(len(value))] if isinstance(value, list) else []
        for holder, key in holders or [(vars(node), field)]:
            child = holder[key]
            is_skipped = isinstance(child, ast.Raise | ast.Assert | ast.arguments | ast.JoinedStr)
            is_code = field not in ("annotation", "returns", "decorator_list")
            if isinstance(child, ast.AST) and is_code and not is_skipped:
                yield holder, key
                yield from places(child)


def mutants_of(file: Path) -> Iterator[Mutant]:
    """Yield the mutants of a file's functions and methods."""
    module = ast.parse(file.read_text())
    scopes = [("", module.body)]
    scopes += [(f"{one.name}.", one.body) for one in module.body if isinstance(one, ast.ClassDef)]
    for prefix, body in scopes:
        for function in (one for one in body if isinstance(one, ast.FunctionDef)):
            name = prefix + function.name
            for holder, key in list(places(function)):
                original, line = holder[key], _statement_at(function, holder[key])
                for holder[key] in list(variants(original)):
                    change = f"{_first_line(original)} -> {_first_line(holder[key])}"
                    change += f" in {line}" if isinstance(original, ast.Constant) else ""
                    yield Mutant(file, name, change, _compiled(module, file, name))
                holder[key] = original


def _statement_at(function: ast.FunctionDef, node: ast.AST) -> str:
    """Return the smallest call or statement that holds a node, to tell constants apart."""
    holders = (one for one in ast.walk(function) if isinstance(one, ast.stmt | ast.Call))
    return _first_line([one for one in holders if node in ast.walk(one)][-1])


def _first_line(node: ast.AST) -> str:
    return ast.unparse(ast.fix_missing_locations(node)).partition("\n")[0]


def _compiled(module: ast.Module, file: Path, function: str) -> CodeType:
    codes = _codes(compile(ast.fix_missing_locations(module), file, "exec"))
    return next(code for code in codes if code.co_qualname == function)


def _codes(code: CodeType) -> Iterator[CodeType]:
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield constant
            yield from _codes(constant)


class MutationTester:
    """A pytest plugin that runs the tests once as they are, and then against each mutant."""

    def __init__(self, mutants: list[Mutant], harmless: set[str]) -> None:
        self._mutants, self._harmless = mutants, harmless
        self.survivors: list[str] = []
        self._tests: dict[tuple[str, str], list[tuple[float, pytest.Item]]] = defaultdict(list)

    def pytest_runtestloop(self, session: pytest.Session) -> bool:
        for item in session.items:
            self._record_calls(item)
        self._functions = {
            (one.__code__.co_filename, one.__code__.co_qualname): one
            for one in gc.get_objects()
            if type(one) is FunctionType
        }
        gc.freeze()  # Or each fork copies every page that the collector looks at.
        for mutant in self._mutants:
            child = multiprocessing.get_context("fork").Process(target=self._try, args=[mutant])
            child.start()
            child.join()
            if child.exitcode == 0:
                self.survivors.append(str(mutant))
                if str(mutant) not in self._harmless:
                    print(f"Survived: {mutant}", file=sys.__stdout__, flush=True)
            elif child.exitcode == 1:  # An exception outside any test.
                pytest.exit(f"{mutant} could not be tried.", returncode=2)
        return True

    def _record_calls(self, item: pytest.Item) -> None:
        """Run a test, and note its time for each function that it calls."""
        called: set[CodeType] = set()

        def trace(frame: FrameType, *_: object) -> None:
            called.add(frame.f_code)

        started = time.monotonic()
        sys.settrace(trace)
        passed = _passes(item)
        sys.settrace(None)
        if not passed:
            pytest.exit(f"{item.nodeid} fails without any mutant.", returncode=2)
        for code in called:
            self._tests[code.co_filename, code.co_qualname] += [(time.monotonic() - started, item)]

    def _try(self, mutant: Mutant) -> None:
        """Patch a mutant in, and exit with 0 if it passes all the tests that call it."""
        key = str(mutant.file), mutant.function
        self._functions[key].__code__ = mutant.code
        budget = _HARMLESS_SECONDS if str(mutant) in self._harmless else _BUDGET_SECONDS
        for item in _within_budget(self._tests[key], budget):
            signal.alarm(_TEST_SECONDS)
            if not _passes(item):
                os._exit(_KILLED)
        os._exit(0)


def _within_budget(tests: list[tuple[float, pytest.Item]], budget: float) -> Iterator[pytest.Item]:
    """Yield the oracles of whole updates, and then a case of each other test in turn, for a while.

    Hundreds of tests call some functions. Leaving some out can only let more mutants survive.
    """
    oracles = [item for _, item in tests if "equations" in item.name]
    yield from oracles
    cases: dict[str, list[tuple[float, pytest.Item]]] = defaultdict(list)
    for seconds, item in sorted(tests, key=lambda test: test[0]):
        if item not in oracles:
            cases[item.nodeid.partition("[")[0]].append((seconds, item))
    deadline = time.process_time() + budget
    for test in filter(None, itertools.chain(*itertools.zip_longest(*cases.values()))):
        if time.process_time() < deadline:
            yield test[1]


def _passes(item: pytest.Item) -> bool:
    return not any(report.failed for report in runtestprotocol(item, log=False))


def main() -> None:
    os.chdir(ROOT)
    files = sorted(file for pattern in SOURCES for file in (ROOT / "rbi").glob(pattern))
    mutants = [
        mutant
        for file in files
        for mutant in mutants_of(file)
        if any(text in str(mutant) for text in sys.argv[1:] or [""])
    ]
    reasons = tomllib.loads((ROOT / "scripts/mutation_survivors.toml").read_text())
    harmless = {mutant for group in reasons["harmless"] for mutant in group["mutants"]}
    tester = MutationTester(mutants, harmless)
    options = ["--quiet", "--numprocesses=0", "--tb=no", "--timeout=0", "--capture=sys"]
    if pytest.main([*TESTS, *options], plugins=[tester]) != 0:
        sys.exit(2)
    unexplained = [mutant for mutant in tester.survivors if mutant not in harmless]
    print(
        f"{len(mutants)} mutants: {len(mutants) - len(tester.survivors)} killed, "
        f"{len(tester.survivors) - len(unexplained)} harmless, {len(unexplained)} unexplained."
    )
    sys.exit(bool(unexplained))


if __name__ == "__main__":
    main()

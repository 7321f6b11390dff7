"""Write the reference pages for the config keys, the command line and the Python API.

    python scripts/generate_reference.py

The pages in docs/reference are made from the docstrings and help texts in the source. Run this
after changing one of those, and commit the result: a test fails while a page is out of date.
"""

import ast
import enum
import inspect
import itertools
import json
import re
import textwrap
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from pathlib import Path
from types import ModuleType
from typing import Any, Literal, get_args, get_origin

import typer

import rbi
from rbi import core, networks, ops, testing
from rbi.algorithms import registry
from rbi.cli.main import app
from rbi.config.config import all_keys
from rbi.config.keys import Key
from rbi.tools.trained_policy import Prediction, TrainedPolicy

FOLDER = Path(__file__).resolve().parents[1] / "docs/reference"
HEADER = "<!-- Written by scripts/generate_reference.py. Edit the source, not this page. -->"
FAMILIES = {
    "Q-learners": registry.Q_LEARNERS,
    "on-policy algorithms": registry.ON_POLICY,
    "actor-critics": registry.ACTOR_CRITICS,
}
SHARED_BY = 4
"""An option that at least this many commands have is described once, for all of them."""
INTERNAL: dict[type, tuple[str, ...]] = {
    core.Batch: ("from_fields", "expert"),
    core.Method: ("data",),
    core.Optimiser: ("forget",),
    core.Preset: ("values", "for_envs", "merged", "override"),
    core.TargetNetwork: ("pairs",),
    networks.Network: ("masked", "parameter_groups"),
}
"""Members of public classes that only rbi's own modules use."""


def config_page() -> Iterator[str]:
    """Yield the page of config keys, grouped by the algorithms that have them."""
    yield "# Config keys"
    yield (
        "[Configure a run](../how-to/configure.md) shows how to set a key. The values come from "
        "the preset, so this page gives none: `rbi config ALGORITHM GAME --preset NAME` prints "
        "them. A key marked *fixed* cannot change on a resume, and one marked *schedule* accepts "
        "a [schedule](../how-to/configure.md#schedules)."
    )
    # Algorithms share a key if its whole row is the same: `batch` has several meanings.
    keys_by_row: dict[tuple[str, ...], dict[str, Key]] = defaultdict(dict)
    for algorithm in registry.ALL_NAMES:
        for name, key in all_keys(algorithm).items():
            keys_by_row[_key_row(name, key)][algorithm] = key
    groups: dict[tuple[str, ...], dict[str, list[tuple[str, ...]]]] = defaultdict(dict)
    for row, keys in keys_by_row.items():
        section = row[0].strip("`").rpartition(".")[0]
        groups[tuple(keys)].setdefault(section, []).append(row)
    for algorithms in sorted(groups, key=len, reverse=True):
        yield f"## For {_group_name(algorithms)}"
        for section in sorted(groups[algorithms], key=bool):  # Keys outside a section go first.
            rows = groups[algorithms][section]
            if section:
                base = min(keys_by_row[rows[0]].values(), key=lambda key: len(key.group.__mro__))
                yield from (f"### `{section}.*`", _prose(base.section_description))
            yield _table(["Key", "Meaning", "Notes"], rows)


def _key_row(name: str, key: Key) -> tuple[str, ...]:
    kind = key.group.__pydantic_fields__[key.name].annotation  # type: ignore[attr-defined]
    kinds = get_args(kind) if key.is_flag else (kind,)
    choices = [name for one in kinds if get_origin(one) is Literal for name in get_args(one)]
    notes = [f"`{json.dumps(one)}`" for one in [True, False] * key.is_flag + choices]
    notes += ["*fixed*"] * key.fixed + ["*schedule*"] * key.can_be_scheduled
    return f"`{name}`", key.description, ", ".join(notes)


def _group_name(algorithms: Sequence[str]) -> str:
    """Name a set of algorithms by the whole families in it, and then by its other members."""
    if len(algorithms) == len(registry.ALL_NAMES):
        return "every algorithm"
    families = [name for name, members in FAMILIES.items() if set(members) <= set(algorithms)]
    covered = {member for name in families for member in FAMILIES[name]}
    *most, last = *families, *(f"`{name}`" for name in algorithms if name not in covered)
    return f"{', '.join(most)} and {last}" if most else last


def cli_page() -> Iterator[str]:
    """Yield the page of commands, with their arguments and options."""
    commands: dict[str, Any] = typer.main.get_command(app).commands  # type: ignore[attr-defined]
    rows = {
        name: [_parameter_row(one) for one in command.params if not one.hidden]
        for name, command in commands.items()
    }
    uses = Counter(row for own in rows.values() for row in own if row[0].startswith("`-"))
    shared = [row for row, count in uses.items() if count >= SHARED_BY]
    yield "# Command line"
    yield (
        "`rbi COMMAND --help` prints the same text, and `--debug` adds the traceback to an error. "
        "`rbi --version` prints the versions of rbi and of the packages that affect results. "
        "See also the [exit codes](reliability.md#exit-codes) and the "
        "[flags of eladsar/rbi](../coming-from.md#flags-of-eladsarrbi)."
    )
    summaries = (
        [f"[`rbi {name}`](#rbi-{name})", command.help.partition("\n\n")[0]]
        for name, command in commands.items()
    )
    yield _table(["Command", "What it does"], summaries)
    for name, command in commands.items():
        arguments = [one for one in command.params if one.param_type_name == "argument"]
        usage = [
            _placeholder(one) if one.required else f"[{_placeholder(one)}]" for one in arguments
        ]
        yield f"## rbi {name}"
        yield f"```text\n{' '.join(['rbi', name, *usage])}\n```"
        yield _prose(command.help)
        if own := [row for row in rows[name] if row not in shared]:
            yield _table(["Argument or option", "Meaning"], own)
        if flags := [re.split("[ `]", row[0])[1] for row in rows[name] if row in shared]:
            yield f"[Shared options](#shared-options): {', '.join(f'`{f}`' for f in flags)}."
    yield "## Shared options"
    yield _table(["Option", "Meaning"], shared)


def _parameter_row(parameter: Any) -> tuple[str, str]:
    if parameter.param_type_name == "argument":
        return f"`{_placeholder(parameter).replace(' | ', '` or `')}`", parameter.help or ""
    value = "" if parameter.is_flag else f" {_placeholder(parameter)}"
    text = parameter.help or ""
    if isinstance(parameter.default, enum.Enum):
        text += f" One of {', '.join(f'`{one.value}`' for one in type(parameter.default))}."
    return ", ".join(f"`{flag}{value}`" for flag in parameter.opts), text


def _placeholder(parameter: Any) -> str:
    return parameter.metavar or parameter.name.upper() + "..." * (parameter.nargs == -1)


def api_page() -> Iterator[str]:
    """Yield the page of the names that `rbi` exports, functions first."""
    yield "# Python API"
    yield (
        "These are the names that `rbi` exports. [Train from Python](../how-to/python.md) shows "
        "how to use them."
    )
    yield from _exports(rbi)
    for returned in (TrainedPolicy, Prediction):
        yield from _entry(returned, "")


def algorithm_api_page() -> Iterator[str]:
    """Yield the page of the modules with which algorithms are written."""
    yield "# API for algorithms"
    yield (
        "[Change an algorithm](../how-to/own-algorithm.md) and [Write a whole "
        "algorithm](../how-to/whole-algorithm.md) show how to use these names, and list the types "
        "of settings. In shapes, T is time, B the batch, E environments and A actions."
    )
    for module in (core, networks, ops, testing):
        yield from _exports(module)


def _exports(module: ModuleType) -> Iterator[str]:
    """Yield the functions that a module exports, and then its classes."""
    exported = [getattr(module, name) for name in module.__all__]
    defined = [one for one in exported if inspect.isfunction(one) or inspect.isclass(one)]
    for one in sorted(defined, key=inspect.isclass):
        yield from _entry(one, f"{module.__name__}.")


def _entry(one: Any, prefix: str) -> Iterator[str]:
    (definition,) = ast.parse(textwrap.dedent(inspect.getsource(one))).body
    assert isinstance(definition, ast.ClassDef | ast.FunctionDef)
    yield f"## {prefix}{definition.name}"
    if isinstance(definition, ast.ClassDef):
        yield from _class(one, definition, is_exported=bool(prefix))
    else:
        yield from (_signature(one), _docstring(definition))


def _class(cls: type, definition: ast.ClassDef, is_exported: bool) -> Iterator[str]:
    """Yield a class's constructor, its docstring, and its public attributes and methods."""
    attributes, methods, texts = [], [], [_docstring(definition)]
    if bases := [base.__name__ for base in cls.__bases__ if base.__name__ in core.__all__]:
        texts.append(f"It also has all that `{bases[0]}` has.")
    for member, following in itertools.zip_longest(definition.body, definition.body[1:]):
        match member, following:
            case ast.AnnAssign(ast.Name(name)), _ if _is_private(cls, name):
                pass
            case ast.AnnAssign(ast.Name(name)), ast.Expr(ast.Constant(str(text))):
                attributes.append([f"`{name}`", text])
            case ast.AnnAssign(ast.Name(name)), _:
                attributes.append([f"`{name}`", _section_link(cls, name)])
            case ast.FunctionDef("__init__") as constructor, _ if is_exported:
                yield _signature(cls)
                texts.append(_docstring(constructor))
            case ast.FunctionDef(name) as function, _ if _is_listed(cls, function):
                if any(ast.unparse(one).endswith("property") for one in function.decorator_list):
                    attributes.append([f"`{name}`", _docstring(function)])
                else:
                    methods.append(function)
    yield from texts
    if attributes:
        yield _table(["Attribute", "Meaning"], attributes)
    for method in methods:
        yield f"### {definition.name}.{method.name}"
        yield from (_signature(getattr(cls, method.name)), _docstring(method))


def _is_private(cls: type, name: str) -> bool:
    return name.startswith("_") or name in INTERNAL.get(cls, ())


def _is_listed(cls: type, method: ast.FunctionDef) -> bool:
    """Leave out overrides without a docstring, which a protocol or torch describes."""
    is_described = bool(ast.get_docstring(method) or method.decorator_list)
    return is_described and not _is_private(cls, method.name)


def _section_link(cls: type, name: str) -> str:
    is_settings = hasattr(cls, "__pydantic_fields__")
    return f"The [config keys](config.md) `{name}.*`." if is_settings else ""


def _signature(function: Callable[..., Any]) -> str:
    """Return a code block with a function's parameters and defaults, as a caller writes them."""
    name, given = function.__name__, inspect.signature(function).parameters.values()
    bare = inspect.Signature(
        [one.replace(annotation=one.empty) for one in given if one.name != "self"]
    )
    text = re.sub(r"<function (\w+) at \w+>", r"\1", f"{name}{bare}")
    lines = textwrap.fill(text, 90, subsequent_indent=" " * (len(name) + 1))
    return f"```text\n{lines}\n```"


def _docstring(definition: ast.ClassDef | ast.FunctionDef) -> str:
    """Return a docstring as Markdown, with a bold title for each section such as `Args:`."""
    text, *sections = re.split(r"(?m)^(\w+):\n", ast.get_docstring(definition) or "")
    parts = [text]
    for title, indented in zip(sections[::2], sections[1::2], strict=True):
        body, *rest = re.split(r"\n\n(?=\S)", indented, maxsplit=1)
        body = textwrap.dedent(body)
        if title in ("Args", "Attributes", "Raises"):
            body = re.sub(r"(?m)^(\S[^:\n]*):", r"- `\1`:", body)
        parts += [f"**{'Arguments' if title == 'Args' else title}**", body, *rest]
    return "\n\n".join(part.strip() for part in parts)


def _prose(text: str) -> str:
    """Return plain text with the characters escaped that Markdown would take for markup."""
    return re.sub(r"(`[^`]*`)|([*|])", lambda found: found[1] or f"\\{found[2]}", text)


def _table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    cells = [[" ".join(cell.split()) for cell in row] for row in rows]
    lines = [header, ["---"] * len(header), *([a, _prose(b), *rest] for a, b, *rest in cells)]
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


def pages() -> dict[Path, str]:
    """Return the text of each generated page, by its path."""
    made = {"config.md": config_page(), "cli.md": cli_page(), "api.md": api_page()}
    made["algorithm-api.md"] = algorithm_api_page()
    return {
        FOLDER / name: "\n\n".join([HEADER, *filter(None, blocks)]) + "\n"
        for name, blocks in made.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")

"""Find the modules that a file imports, without importing them, and tell whose they are."""

import ast
import functools
import importlib.util
import sysconfig
from collections.abc import Iterator
from contextlib import suppress
from importlib import metadata
from importlib.machinery import PathFinder
from pathlib import Path
from types import ModuleType
from typing import NamedTuple, Self

from rbi.runs.user_code.digest import defining_part


class Module(NamedTuple):
    """A module that has a file."""

    name: str
    path: Path
    package: str
    """The package that its relative imports start from."""

    @classmethod
    def of(cls, module: ModuleType) -> Self | None:
        """Describe an imported module, or return None if it has no file."""
        if not (file := getattr(module, "__file__", None)):
            return None
        return cls(module.__name__, Path(file).resolve(), module.__package__ or "")

    @property
    def top_level(self) -> str:
        return self.name.partition(".")[0]

    @property
    def is_installed(self) -> bool:
        """Whether it is in an installed package. One that is installed as editable is not."""
        return not {"site-packages", "dist-packages"}.isdisjoint(self.path.parts)

    @property
    def is_own(self) -> bool:
        """Whether it is a file of the user's, and not of Python, rbi or an installed package."""
        is_standard = self.path.is_relative_to(Path(sysconfig.get_path("stdlib")).resolve())
        return not (self.is_installed or is_standard or self.top_level == "rbi")


def modules_named(name: str) -> Iterator[Module]:
    """Yield the modules that `import name` runs: its packages, and then itself.

    It stops at the first part that is no module, and at an installed package.
    """
    parts, folders = name.split("."), None
    for count, part in enumerate(parts, start=1):
        dotted, spec = ".".join(parts[:count]), None
        with suppress(ImportError, ValueError):
            spec = (
                PathFinder.find_spec(part, folders) if folders else importlib.util.find_spec(part)
            )
        if spec is None:
            return
        folders = list(spec.submodule_search_locations or ())
        if spec.origin and spec.has_location:
            package = dotted if folders else dotted.rpartition(".")[0]
            yield (module := Module(dotted, Path(spec.origin).resolve(), package))
            if not module.is_own:
                return
        if not folders:
            return


def imported_by(source: bytes, package: str) -> Iterator[Module]:
    """Yield the modules that `source` imports anywhere, or registers as a Gymnasium entry point."""
    for node in ast.walk(defining_part(source) or ast.Pass()):
        names = []
        match node:
            case ast.Import(aliases):
                names = [alias.name for alias in aliases]
            case ast.ImportFrom(module, aliases, level) if package or not level:
                with suppress(ImportError):  # It points above the top-level package.
                    base = importlib.util.resolve_name("." * level + (module or ""), package)
                    names = [f"{base}.{alias.name}" for alias in aliases]
            case ast.keyword("entry_point" | "vector_entry_point", ast.Constant(str(entry_point))):
                names = [entry_point.partition(":")[0]]
        for name in names:
            yield from modules_named(name)


@functools.cache
def installed_versions(top_level: str) -> dict[str, str]:
    """Return the version of each distribution that provides an installed package."""
    with suppress(metadata.PackageNotFoundError):  # The search by contents takes a second.
        return {top_level: metadata.version(top_level)}
    names = metadata.packages_distributions().get(top_level, ())
    return {name: metadata.version(name) for name in names}

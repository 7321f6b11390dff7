"""Collect the user's code behind the references and Gymnasium ids of a config."""

import hashlib
import os
import sys
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import NamedTuple

import gymnasium

from rbi.imports import find_named, import_source, is_in_memory
from rbi.runs.provenance import PACKAGES
from rbi.runs.user_code.digest import short_hash, source_digest
from rbi.runs.user_code.modules import Module, imported_by, installed_versions, modules_named
from rbi.runs.user_code.objects import Definitions
from rbi.runs.user_code.record import CodeFile, UserCode
from rbi.store.files import read_whole

_OBJECTS = "given-objects.txt"
"""The name of the copy that holds the definitions of objects from Python."""
_first_read: dict[Path, tuple[object, bytes]] = {}
"""For each imported file, its module's spec, which a reload replaces, and its source back then."""


class Collected(NamedTuple):
    """The user's code, as a launch records and copies it."""

    code: UserCode
    sources: dict[str, bytes]
    """The contents of the copies, by the `name` of each file."""


def on_disk(module: Module) -> list[bytes]:
    """Return the source that a new process would import."""
    return [read_whole(module.path)]


def as_imported(module: Module) -> bytes:
    """Return the source that this process runs, although the file may have been edited since.

    It is the source that was there when this function was first asked for the imported module.
    """
    source = read_whole(module.path)
    if (imported := sys.modules.get(module.name)) is None:
        return source
    spec, first = _first_read.get(module.path, (object(), source))
    if spec is not imported.__spec__ or source_digest(first) == source_digest(source):
        first = source
    _first_read[module.path] = (imported.__spec__, first)
    return first


def collect_code(
    names: Iterable[str], read: Callable[[Module], list[bytes]] = on_disk
) -> Collected | None:
    """Return the code behind references and Gymnasium ids, or None if none of it is the user's.

    It follows imports through the user's own files. `read` gives the versions of a file in use.
    """
    objects, named, files = Definitions(), Definitions(), list[Module]()
    for name in sorted(names, key=lambda name: name.rpartition(":")[2]):
        source = name.rpartition(":")[0]
        if is_in_memory(name):
            objects.add(find_named(name))
        elif source.endswith(".py"):
            files += filter(None, [Module.of(import_source(source))])
        elif source:
            import_source(source)
            named.modules += modules_named(source)
        elif name in gymnasium.registry:
            named.add_id(name)
    lines = [*named.lines, *objects.lines]
    written = "".join(f"{line}\n" for line in lines).encode(errors="backslashreplace")
    reached = [*named.modules, *objects.modules, *imported_by(written, "")]
    versions: dict[Path, list[bytes]] = {}
    files += [module for module in reached if module.is_own]
    for module in files:  # The list grows.
        if module.path not in versions and module.path.suffix == ".py" and module.path.is_file():
            versions[module.path] = read(module)
            found = [
                one for text in versions[module.path] for one in imported_by(text, module.package)
            ]
            files += [one for one in found if one.is_own]
            reached += found
    packages = _versions(named.modules)
    imported = {name: v for name, v in _versions(reached).items() if name not in packages}
    copies = [*_named_copies(versions), *([("", _OBJECTS, written)] if written else [])]
    if not (copies or packages or imported):
        return None
    described = [
        CodeFile(
            origin=origin,
            name=name,
            digest=source_digest(text),
            sha256=hashlib.sha256(text).hexdigest(),
        )
        for origin, name, text in copies
    ]
    # An empty __init__.py comes and goes as files are moved into a package.
    digests = sorted({file.digest for file in described} - {source_digest(b"")})
    code = UserCode(
        digest=short_hash(repr([digests, sorted(packages.items())])),
        files=described,
        packages=packages,
        imported=imported,
    )
    return Collected(code, {name: text for _, name, text in copies})


def _named_copies(versions: dict[Path, list[bytes]]) -> list[tuple[str, str, bytes]]:
    """Return the origin, name and source of each copy.

    Names are relative to the folder that holds all the files, so no two are the same.
    """
    if not versions:
        return []
    root = os.path.commonpath([path.parent for path in versions])
    return [
        (str(path), str(path.relative_to(root)) + ".edited" * number, text)
        for path, texts in sorted(versions.items())
        for number, text in enumerate(texts)
    ]


def _versions(modules: Iterable[Module]) -> dict[str, str]:
    """Return the versions of the installed packages among modules, except rbi's own few."""
    names = {module.top_level for module in modules if module.is_installed}
    names -= {name.replace("-", "_") for name in PACKAGES}
    return {name: v for top in sorted(names) for name, v in installed_versions(top).items()}

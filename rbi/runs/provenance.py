"""The versions of the software that a launch ran with, which are needed to repeat it."""

import platform
import subprocess
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from rbi.runs.user_code.record import Repository

PACKAGES = ("rbi", "torch", "numpy", "ale-py", "gymnasium")


def package_versions() -> dict[str, str]:
    """Return the versions of Python and of the installed packages that affect results."""
    versions = {"python": platform.python_version()}
    for name in PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[name] = metadata.version(name)
    return versions


def git_commit() -> str | None:
    """Return the commit of rbi's checkout, with "-dirty" if it was edited; None outside one."""
    checkout = Path(__file__).resolve().parents[2]
    if not (checkout / ".git").exists():
        return None
    return _git(checkout, "describe", "--always", "--dirty", "--abbrev=40", "--exclude=*") or None


def repositories_of(paths: Iterable[Path]) -> list[Repository]:
    """Describe the git repositories that hold these files or folders, where git can read them."""
    files_by_root: dict[Path, list[str]] = {}
    for path in map(Path.resolve, paths):
        if root := next((one for one in (path, *path.parents) if (one / ".git").exists()), None):
            files_by_root.setdefault(root, []).extend([str(path)] if path.is_file() else [])
    return [
        Repository(
            path=str(root),
            commit=_git(root, "rev-parse", "--verify", "HEAD"),
            dirty=bool(edits) or _git(root, "ls-files", "--error-unmatch", "--", *files) is None,
        )
        for root, files in files_by_root.items()
        if (edits := _git(root, "status", "--porcelain", "--untracked-files=no")) is not None
    ]


def _git(folder: Path, *arguments: str) -> str | None:
    """Return the output of a git command that only reads, or None if it fails."""
    command = ["git", "--no-optional-locks", "--literal-pathspecs", *arguments]
    with suppress(OSError, subprocess.SubprocessError):
        done = subprocess.run(command, cwd=folder, capture_output=True, timeout=10, check=True)
        return done.stdout.decode(errors="replace").strip()
    return None

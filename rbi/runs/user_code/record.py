"""What a launch records of the user's code, in run.json."""

from pathlib import PurePath
from typing import Self

from pydantic import BaseModel


class CodeFile(BaseModel, frozen=True):
    """One of the user's files, or the definitions that an object from Python is made of."""

    origin: str
    """The file's path. It is empty for the definitions of objects."""
    name: str
    """The path of its copy within the launch's folder of copies."""
    digest: str
    """A digest that ignores comments, docstrings and layout."""
    sha256: str
    """The checksum of its bytes."""


class Repository(BaseModel, frozen=True):
    """A git repository that holds some of the user's files."""

    path: str
    commit: str | None
    """None before the first commit."""
    dirty: bool
    """Whether a tracked file was edited, or one of the run's files is not tracked."""


class UserCode(BaseModel, frozen=True):
    """The code, other than rbi's, that defines an algorithm, encoder, environment and wrappers."""

    digest: str
    """A digest of the files' digests and of `packages`. It depends on no path."""
    files: list[CodeFile]
    packages: dict[str, str]
    """The version of each installed package that the config names directly."""
    imported: dict[str, str]
    """The version of each other installed package that the files import."""
    repositories: list[Repository] = []
    copies: str = ""
    """The folder, within the run, that holds the copies. Launches with equal files share one."""
    from_step: int = 0
    """The step at which the launch began."""
    changed: list[str] = []
    """The files and packages that differ from those of the launch before."""

    def described(self) -> dict[str, str]:
        """Return the digest, the packages' versions and the repositories' commits, by name."""
        commits = {
            f"your repository {PurePath(one.path).name}": f"{one.commit}{'-dirty' * one.dirty}"
            for one in self.repositories
        }
        return {"your code's digest": self.digest, **commits, **self.packages, **self.imported}

    def differences(self, other: Self) -> list[str]:
        """Return the names of the files and packages in which two records differ."""
        common = {file.digest for file in self.files} & {file.digest for file in other.files}
        files = [file for file in (*self.files, *other.files) if file.digest not in common]
        packages = self.packages.items() ^ other.packages.items()
        return sorted({PurePath(file.name).name for file in files} | {name for name, _ in packages})

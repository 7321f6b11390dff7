"""The runs of a base directory: naming, numbering and finding them."""

import os
import re
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from rbi.errors import RbiError, did_you_mean, empty_argument, option
from rbi.runs.directory import LOGS, RESULTS, RunDirectory
from rbi.runs.record import Identity, Record
from rbi.store import lease
from rbi.store.files import make_folder

_LONGEST_PART = 64
"""The length limit of each of the environment, algorithm and identifier in a run's name."""
_MOST_LISTED = 10
"""How many runs an error message lists."""


def require_identifier(identifier: str) -> None:
    """Raise RbiError unless `identifier` can be part of a file name."""
    if not re.fullmatch(r"\w[\w.+=,@-]*", identifier) or len(identifier.encode()) > _LONGEST_PART:
        raise RbiError(
            f"{identifier!r} can't be an identifier, since it becomes part of a file name. Use "
            f"up to {_LONGEST_PART} letters, digits and _ . + = , @ -, and start with a letter or "
            "a digit."
        )


class Catalogue:
    """The runs under a base directory, by default $RBI_BASE_DIR or ~/data/rbi.

    A directory's name is only for people to read. A run's identity comes from its record.
    """

    def __init__(self, base_dir: Path | None) -> None:
        base = Path(base_dir or os.environ.get("RBI_BASE_DIR") or "~/data/rbi")
        base = base.expanduser().resolve()
        # People also give the folder that they see their runs in.
        is_results = base.name == RESULTS and not (base / RESULTS).exists()
        self.results = base if is_results and any(base.glob("*/run.json")) else base / RESULTS
        self.logs = self.results.with_name(LOGS)

    def runs(self) -> list[RunDirectory]:
        """Return every run, sorted by name."""
        runs = [RunDirectory(file.parent) for file in sorted(self.results.glob("*/run.json"))]
        for run in runs:
            lease.watch(run.lock_file)
        return runs

    def records(self) -> Iterator[tuple[Record, RunDirectory]]:
        """Yield each run whose record can be read, with that record."""
        for run in self.runs():
            with suppress(RbiError):  # One unreadable run must not hide the others.
                yield run.record(), run

    def experiments(self, identity: Identity) -> list[tuple[int, RunDirectory]]:
        """Return the runs of one identity with their experiment numbers, in rising order."""
        found = [(one.experiment, run) for one, run in self.records() if one.identity == identity]
        return sorted(found, key=lambda pair: pair[0])

    def experiment(self, identity: Identity, number: int) -> RunDirectory:
        """Return the run of `identity` with that experiment number; -1 is the last."""
        experiments = self.experiments(identity)
        if not experiments:
            raise RbiError(
                f"There is no experiment of {identity} in {self.results}. Start one with `new`, "
                f"or check {option('base_dir')}."
            )
        wanted = experiments[-1][0] if number == -1 else number
        matches = [run for found, run in experiments if found == wanted]
        if not matches:
            numbers = ", ".join(str(found) for found, _ in experiments)
            raise RbiError(f"{identity} has no experiment {number}. Choose one of {numbers}.")
        return _single_match(matches, f"Experiment {wanted} of {identity}")

    def find(self, text: str) -> RunDirectory:
        """Return the run at the path `text`, or else the only one whose name contains `text`."""
        if not text.strip():
            raise empty_argument("The name of the run")
        if (at_path := RunDirectory(Path(text))).exists:
            return at_path
        runs = self.runs()
        matches = [run for run in runs if text == run.path.name]
        matches = matches or [run for run in runs if text.lower() in run.path.name.lower()]
        if not matches:
            suggestion = did_you_mean(text, [run.path.name for run in runs])
            raise RbiError(
                f"{text!r} is neither a run's path nor part of a name in {self.results}."
                f"{suggestion} Check the name and {option('base_dir')}." + _listing(runs)
            )
        return _single_match(matches, repr(text))

    @contextmanager
    def writing(self) -> Iterator[None]:
        """Create the results folder, and turn an OSError in the block into an RbiError."""
        try:
            make_folder(self.results, parents=True)
            yield
        except OSError as error:
            raise RbiError(
                f"{self.results} can't be written to: {error.strerror}. Choose another "
                f"{option('base_dir')}."
            ) from error

    @contextmanager
    def next_experiment(self, identity: Identity) -> Iterator[tuple[int, RunDirectory]]:
        """Yield the next free experiment number, and the directory for its run.

        No other process can take a number until the block ends.
        """
        with self.writing():
            lock = lease.Lease.acquire(self.results / ".numbering.lock", patience=60)
        if lock is None:
            raise RbiError(f"A stuck process holds {self.results}. End it, and try again.")
        with lock:
            game, algorithm = (
                re.sub(r"[^\w.-]+", "-", name, flags=re.ASCII)[-_LONGEST_PART:]
                for name in (identity.game, identity.algorithm)
            )
            prefix = f"{game}_{algorithm}_{identity.identifier}_exp_"
            # Names count too, so that a run whose record is unreadable keeps its number.
            pattern = re.compile(rf"{re.escape(prefix)}(\d+)_\d{{8}}_\d{{6}}")
            name_matches = [pattern.fullmatch(run.path.name) for run in self.runs()]
            taken = [int(match[1]) for match in name_matches if match]
            taken += [number for number, _ in self.experiments(identity)]
            number = max(taken, default=-1) + 1
            name = f"{prefix}{number:04d}_{time.strftime('%Y%m%d_%H%M%S')}"
            yield number, RunDirectory(self.results / name)


def _single_match(matches: list[RunDirectory], what: str) -> RunDirectory:
    if len(matches) > 1:
        raise RbiError(
            f"{what} fits {len(matches)} runs. Name one by its path, or by more of its name."
            + _listing(matches)
        )
    return matches[0]


def _listing(runs: list[RunDirectory]) -> str:
    """Return the names of the first few runs, as indented lines for an error message."""
    names = [run.path.name for run in runs[:_MOST_LISTED]]
    if len(runs) > _MOST_LISTED:
        names.append(f"and {len(runs) - _MOST_LISTED} more")
    return "".join(f"\n  {name}" for name in names)

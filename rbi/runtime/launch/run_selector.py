"""Find an experiment as the user names it: by algorithm, identifier, environment and number."""

from pathlib import Path

from rbi.algorithms.registry import require_known
from rbi.envs.games import find_game
from rbi.errors import RbiError, option
from rbi.imports import absolute_reference, short_reference
from rbi.runs.catalogue import Catalogue, require_identifier
from rbi.runs.directory import RunDirectory
from rbi.runs.record import Identity


class RunSelector:
    """The name of a run that may not exist yet.

    `experiment` is "new", "last" or a number. The run is looked up in the base directory, unless
    `run_dir` says where it is.
    """

    def __init__(
        self,
        algorithm: str,
        identifier: str,
        game: str,
        experiment: str,
        base_dir: Path | None = None,
        run_dir: Path | None = None,
    ) -> None:
        require_known(algorithm)
        require_identifier(identifier)
        self.game = find_game(game)
        self.algorithm = absolute_reference(algorithm)
        name = short_reference(self.algorithm)
        self.identity = Identity(game=self.game.name, algorithm=name, identifier=identifier)
        self.place = RunDirectory(run_dir) if run_dir else Catalogue(base_dir)
        self._number = _parse_experiment(experiment)

    def __str__(self) -> str:
        if isinstance(self.place, RunDirectory):
            return str(self.place.path)
        number = "" if self._number in (None, -1) else f", experiment {self._number},"
        return f"{self.identity}{number} in {self.place.results}"

    def find_existing(self) -> RunDirectory | None:
        """Return the run to resume, or None if a new one is wanted."""
        place = self.place
        if isinstance(place, Catalogue):
            return None if self._number is None else place.experiment(self.identity, self._number)
        if place.exists and (found := place.record().identity) != self.identity:
            raise RbiError(
                f"{place.path} holds a run of {found}, not of {self.identity}. "
                f"Name that one, or choose another {option('run_dir')}."
            )
        return place if place.exists else None

    def find_live(self) -> RunDirectory | None:
        """Return the run that actors are to join, or None while it has no learner."""
        if isinstance(self.place, RunDirectory):
            runs = [self.place] if self.find_existing() else []
        else:
            numbered = self.place.experiments(self.identity)
            runs = [run for number, run in numbered if self._number in (None, -1, number)]
            runs = runs[-1:] if self._number == -1 else runs
        return next((run for run in reversed(runs) if run.is_live), None)


def _parse_experiment(text: str) -> int | None:
    """Return the experiment's number, -1 for the last one, or None for a new one."""
    if text.isdecimal():
        return int(text)
    if text not in ("new", "last", "-1"):
        raise RbiError(
            f"{text!r} does not name an experiment. Give new, a number, or last (also -1)."
        )
    return None if text == "new" else -1

"""Finds the run that `rbi.watch` is asked for, from whatever the user has typed."""

import os
from contextlib import suppress
from pathlib import Path
from typing import Any

from rbi.analysis.listing import describe_runs
from rbi.envs.games import find_game
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.directory import RunDirectory

_HOW_TO_START = "Start one in a shell, with: rbi train rbi demo CartPole-v1 --preset quick"


def find_run(
    identifier: str | os.PathLike[str] | None,
    resume: int | str | None,
    basedir: str | os.PathLike[str] | None,
    game: str | None,
    algorithm: str | None,
) -> RunDirectory | None:
    """Return the run that the arguments of `watch` name, or print the candidates."""
    if identifier and (run := RunDirectory(Path(identifier))).exists:
        return run
    catalogue, experiment = Catalogue(Path(basedir) if basedir else None), _experiment(resume)
    if not (runs := describe_runs(catalogue.runs())):
        print(f"{catalogue.results} holds no run. {_HOW_TO_START}")
        return None
    text = os.fspath(identifier or "last")
    matching = [run for run in runs if run["identifier"] == text]
    if wants_newest := not identifier or (text == "last" and not matching):
        matching = runs
    matching = matching or [run for run in runs if _is_named(run, text)]
    matching = [
        run
        for run in matching
        if (not game or run["game"] in _game_names(game))
        and (not algorithm or run["algorithm"].lower() == algorithm.lower())
        and experiment in (-1, run["experiment"])
    ]
    series = {(run["game"], run["algorithm"], run["identifier"]) for run in matching}
    if len(series) == 1 or (matching and wants_newest):
        last = max(matching, key=lambda run: run["started" if wants_newest else "experiment"])
        return RunDirectory(Path(last["path"]))
    problem = "Several runs match; name one as below" if matching else "No run matches"
    print(f"{problem}. {catalogue.results} holds:")
    for one in matching or runs:
        names = ", ".join(f"{key}={one[key]!r}" for key in ("identifier", "game", "algorithm"))
        print(f"  {names}, resume={one['experiment']}  ({one['state']}, {one['steps']:,} steps)")
    return None


def _experiment(resume: int | str | None) -> int:
    try:
        return -1 if resume is None or resume == "last" else int(resume)
    except ValueError:
        raise RbiError(
            f"resume can't be {resume!r}. Give an experiment's number, or \"last\"."
        ) from None


def _is_named(run: dict[str, Any], text: str) -> bool:
    return text.lower() in Path(run["path"]).name.lower() or run["game"] in _game_names(text)


def _game_names(text: str) -> set[str]:
    with suppress(RbiError):  # A custom environment need not be installed here.
        return {text, find_game(text).name}
    return {text}

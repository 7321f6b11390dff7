"""Warnings that the user's code is no longer that of a study's earlier runs."""

import logging
from collections.abc import Iterable, Mapping

from rbi.runs.directory import RunDirectory
from rbi.runs.record import Identity
from rbi.runs.user_code.collect import collect_code
from rbi.runtime.launch.launch_code import code_names
from rbi.sweep.study import Job

_log = logging.getLogger(__name__)


class EditWarnings:
    """Compares the code on disk with that of a study's runs, and warns once of each edit."""

    def __init__(self) -> None:
        self._given: set[tuple[Identity, str]] = set()

    def check(self, jobs: Iterable[Job], runs: Mapping[tuple[Identity, int], RunDirectory]) -> None:
        """Warn if a job would now run other code than a seed of it last did."""
        for identity, job in {job.identity: job for job in jobs}.items():
            seeds = {seed: run for (other, seed), run in runs.items() if other == identity}
            now = collect_code(code_names(job.config)) if seeds else None
            if now is None or (identity, now.code.digest) in self._given:
                continue
            changes = {
                seed: now.code.differences(before)
                for seed, run in sorted(seeds.items())
                if (before := run.record().latest.code) and before.digest != now.code.digest
            }
            if changes:
                self._given.add((identity, now.code.digest))
                _log.warning(
                    "The code of %s has changed since seed %s ran, in %s. Runs that start or "
                    "resume now use the new code, and are not pooled with the older ones. To run "
                    "every seed again, rename the study.",
                    identity,
                    ", ".join(map(str, changes)),
                    ", ".join(sorted({name for names in changes.values() for name in names})),
                )

"""Scores for a run that has no environment to evaluate on."""

import math

from rbi.runtime.journal import Journal
from rbi.runtime.messages import Job, Played, Result
from rbi.store.mailbox import Mailbox

CLIENTS = "clients"
"""The one mode of such a run."""


class Scorekeeper:
    """Answers each evaluation job with the episodes that the thin clients played last."""

    is_playing = False

    def __init__(self, mailbox: Mailbox, journal: Journal, episodes: int) -> None:
        self._mailbox, self._journal, self._episodes = mailbox, journal, episodes

    def work(self, even_if_claimed: bool) -> bool:
        played = [
            Played(one.score, one.length, one.capped, math.nan, math.nan, dict(one.info))
            for one in self._journal.latest_episodes(self._episodes)
        ]
        for name in (names := self._mailbox.waiting("jobs")):
            if data := self._mailbox.read("jobs", name):
                result = Result(job=Job.model_validate_json(data), episodes=played)
                self._mailbox.send("reports", result.encode())
            self._mailbox.discard("jobs", name)
        return bool(names)

    def close(self) -> None:
        pass

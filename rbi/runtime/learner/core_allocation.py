"""How the cores are divided between the learner's threads and the actors."""

import math
from dataclasses import dataclass

from rbi.config.settings import RunSettings
from rbi.interfaces import BatchSpec

_CORES_BESIDE_A_GPU = 2
"""One issues the updates, and one decodes frames."""
_MOST_PACED_ACTORS = 4
"""Where a replay ratio paces the run, more than these start only once the learner waits."""
_GPU_ACTOR_FACTOR = 2
"""A GPU trains on images fast enough for this many times as many."""
_ACTOR_BYTES = 250 * 2**20
"""About what an actor takes. The first ones get half of the free memory at most."""
_WAITS_TOO_LONG = 0.15
"""Actors are added once the learner waits for this fraction of its time."""
_HEAVY = 256
"""From this replay ratio and batch on, even a small network gains from a second thread."""
_MOST_FOR_VECTORS = 2


@dataclass(frozen=True, kw_only=True)
class CoreAllocation:
    """Chooses the numbers of actors and of learner threads, where the settings say "auto"."""

    settings: RunSettings
    batch_spec: BatchSpec
    cores: int
    free_memory: int
    on_gpu: bool
    has_images: bool
    has_actors: bool = True
    replay_ratio: float = 0.0

    @property
    def first_actors(self) -> int:
        """The actors to start with. They are few wherever the learner is likely to set the pace."""
        if not self.has_actors:
            return 0
        if self.settings.actors.count != "auto":
            return self.settings.actors.count
        if self.replay_ratio and self.has_images:
            wanted = min(self.cores // 4, _MOST_PACED_ACTORS)
            wanted *= _GPU_ACTOR_FACTOR if self.on_gpu else 1
        elif self.replay_ratio:
            wanted = 1
        else:
            wanted = self.cores - _CORES_BESIDE_A_GPU if self.on_gpu else self.cores // 4
        return max(1, min(wanted, self._most_actors, self.free_memory // (2 * _ACTOR_BYTES)))

    def threads(self, actors: int) -> int:
        """Return the learner's threads beside this many actors."""
        if self.settings.learner.threads != "auto":
            return self.settings.learner.threads
        if not self._can_use_threads:
            return min(self.cores, _MOST_FOR_VECTORS) if self._is_all_learning else 1
        return self.cores if self._takes_turns else max(1, self.cores - actors)

    def actors(self, now: int, waiting: float) -> int:
        """Return the actors to have, if with `now` the learner waits this fraction of its time.

        It is never fewer: an actor that is ahead sleeps, and so costs no core.
        """
        if self.settings.actors.count != "auto" or waiting < _WAITS_TOO_LONG:
            return now
        if self._takes_turns:
            return max(now, self._most_actors)
        # Each side's share of the cores is then its share of the work.
        learner_cores = (1 - waiting) * self.threads(now)
        wanted = self.cores * now / (now + learner_cores)
        if not self._can_use_threads:
            wanted = min(wanted, math.ceil(now / max(1 - waiting, 1e-3)))
        return max(now, min(round(wanted), self._most_actors))

    @property
    def _can_use_threads(self) -> bool:
        """Whether threads help. Small networks lose more to synchronisation than they gain."""
        return self.has_images and not self.on_gpu

    @property
    def _is_all_learning(self) -> bool:
        """Whether actors sleep nearly always, and batches are large enough for two threads."""
        return min(self.replay_ratio, self.batch_spec.batch) >= _HEAVY and not self.on_gpu

    @property
    def _takes_turns(self) -> bool:
        """Whether actors are idle during an update, so that each side can have every core."""
        return self.batch_spec.on_policy and self.batch_spec.max_lag == 0

    @property
    def _most_actors(self) -> int:
        if not self.batch_spec.on_policy:
            return self.cores
        actors, ordered = (
            self.settings.actors,
            self.batch_spec.batch * (self.batch_spec.max_lag + 1),
        )
        return min(self.cores, math.ceil(ordered / (actors.num_envs * actors.chunk_steps)))

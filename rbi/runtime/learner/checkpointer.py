"""Saves a learner's state in the run directory, and restores it."""

import math
from collections.abc import Callable

from rbi.errors import NoRoomError
from rbi.runs.checkpoints import Checkpoint, Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters, EvalState, Manifest
from rbi.runs.replay_files import ReplayFiles
from rbi.runs.tables import rewind_logs
from rbi.runtime.learner.learner import Learner


class Checkpointer:
    """Writes one launch's checkpoints and snapshots."""

    def __init__(self, run: RunDirectory, launch: int, learner: Learner, with_replay: bool) -> None:
        self._run, self._launch, self._learner = run, launch, learner
        self._with_replay = with_replay
        self._checkpoints = Checkpoints(run)
        self._replay_files = ReplayFiles(run, launch)

    def restore(self, checkpoint: Checkpoint) -> Manifest:
        """Return the learner and the logs to a checkpoint."""
        manifest, state = checkpoint
        held = set(state.values["chunks"])
        self._learner.restore(state, self._replay_files.load(manifest.replay, held))
        if not self._with_replay:  # On a disk that it has filled, no save could free it.
            self._replay_files.remove_all()
        self._checkpoints.prune()
        rewind_logs(self._run, manifest.log_sizes)
        return manifest

    def snapshot(self) -> str:
        """Write the weights as they are now, and return the file's name."""
        learner = self._learner
        name = f"step-{learner.steps}-update-{learner.updates}-launch-{self._launch}.safetensors"
        if not (self._run.snapshots / name).exists():
            self._run.write(self._run.snapshots / name, [learner.weights()])
        return name

    def save(
        self,
        moment: Counters,
        evaluations: EvalState,
        log_sizes: dict[str, int],
        deadline: Callable[[], float] = lambda: math.inf,
    ) -> Manifest:
        """Write the learner's state, then new chunks until the deadline, and commit them.

        If only the replay buffer does not fit the disk, the rest is committed before raising.
        """
        chunks, full = self._learner.source.chunks if self._with_replay else (), None
        try:
            path, weights = self._checkpoints.write_state(self._learner.state()), self.snapshot()
            try:
                packs = self._replay_files.save(chunks, deadline)
            except NoRoomError as error:
                packs, full = self._replay_files.save(chunks, lambda: -math.inf), error
            manifest = Manifest(
                moment=moment,
                weights=weights,
                evaluations=evaluations,
                replay=packs,
                log_sizes=log_sizes,
            )
            self._run.write(path, [manifest.encode()])
        except NoRoomError:
            self._checkpoints.discard_unfinished()
            raise
        self._checkpoints.prune()
        if full:
            raise full
        return manifest

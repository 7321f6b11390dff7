"""A learner's state, to and from the run directory."""

from collections.abc import Callable

from rbi.runs.checkpoints import Checkpoint, Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Manifest, Moment, Standing
from rbi.runs.replay_files import ReplayFiles
from rbi.runs.tables import rewind_logs
from rbi.runtime.learner import Learner
from rbi.store.files import write_whole


class Saver:
    def __init__(self, run: RunDirectory, launch: int, learner: Learner, with_replay: bool) -> None:
        self._run, self._launch, self._learner = run, launch, learner
        self._with_replay = with_replay
        self._checkpoints = Checkpoints(run)
        self._replay_files = ReplayFiles(run.replay, launch)

    def restore(self, checkpoint: Checkpoint) -> Manifest:
        """Return the learner and the logs to a checkpoint."""
        manifest, state = checkpoint
        held = set(state.values["chunks"])
        self._learner.restore(state, self._replay_files.load(manifest.replay, held))
        rewind_logs(self._run, manifest.log_sizes)
        self._checkpoints.prune()
        return manifest

    def snapshot(self) -> str:
        """Write the weights as they are now, and return the file's name."""
        learner = self._learner
        name = f"step-{learner.steps}-update-{learner.updates}-launch-{self._launch}.safetensors"
        if not (self._run.snapshots / name).exists():
            write_whole(self._run.snapshots / name, [learner.weights()])
        return name

    def save(
        self,
        moment: Moment,
        evaluations: Standing,
        log_sizes: dict[str, int],
        out_of_time: Callable[[], bool] = lambda: False,
    ) -> Manifest:
        """Write the model's state, then new replay while there is time, and commit them."""
        path = self._checkpoints.write_state(self._learner.state())
        chunks = self._learner.feed.chunks if self._with_replay else ()
        manifest = Manifest(
            moment=moment,
            weights=self.snapshot(),
            evaluations=evaluations,
            replay=self._replay_files.save(chunks, out_of_time),
            log_sizes=log_sizes,
        )
        manifest.write(path)
        self._checkpoints.prune()
        return manifest

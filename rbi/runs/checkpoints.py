"""A run's checkpoints: writing one, finding the newest intact one, and removing old ones."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rbi.errors import DamagedError, RbiError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Manifest
from rbi.runs.packing import Packed, read_packed

_KEPT_CHECKPOINTS = 2
_NUMBER = "[0-9]" * 8
"""The glob pattern of a checkpoint's number."""
_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    """A checkpoint as read from disk: its manifest, and the learner's state."""

    manifest: Manifest
    state: Packed


class Checkpoints:
    """The checkpoints of one run.

    Checkpoint N consists of the learner's state in `N.safetensors`, the manifest `N.json`, and the
    files that the manifest names. The manifest is written last, and so commits the checkpoint.
    """

    def __init__(self, run: RunDirectory) -> None:
        self._run = run

    def write_state(self, state: bytes) -> Path:
        """Begin the next checkpoint by writing `state`, and return the path for its manifest."""
        numbers = [int(path.name[:8]) for path in self._run.checkpoints.glob(f"{_NUMBER}.*")]
        path = self._run.checkpoints / f"{max(numbers, default=-1) + 1:08d}.json"
        self._run.write(path.with_suffix(".safetensors"), [state])
        return path

    def newest_manifest(self) -> Manifest | None:
        """Return the newest intact manifest, if any. It is safe to call while a learner writes."""
        for _ in range(3):  # A live learner may remove a manifest between listing and reading.
            for path in self._manifests():
                with suppress(DamagedError):
                    return Manifest.read(path)
        return None

    def weights(self, which: str) -> Packed:
        """Read the weights of the "last" checkpoint, the "best" evaluation, or a given step."""
        problem = "it has none yet"
        for path in self._manifests():
            try:
                return read_packed(
                    self._run.snapshots / self._snapshot_name(Manifest.read(path), which)
                )
            except DamagedError as error:
                if path.exists() and str(error) != problem:  # A live run may just have removed it.
                    _log.warning("%s. Going back to the checkpoint before it.", error)
                problem = str(error)
        raise RbiError(
            f"No checkpoint of {self._run.path} has whole weights {which!r}: {problem}. Resume the "
            "run, or choose other weights."
        )

    def recover(self) -> Checkpoint | None:
        """Return the newest intact checkpoint to resume from, or None if the run has not begun.

        Newer checkpoints that are damaged are renamed to `*.damaged`. Only the learner may call
        this.
        """
        damaged: dict[Path, DamagedError] = {}
        for path in self._manifests():
            try:
                found = Checkpoint(
                    Manifest.read(path), read_packed(path.with_suffix(".safetensors"))
                )
            except DamagedError as error:
                damaged[path] = error
                continue
            for damaged_path, reason in damaged.items():
                _log.warning("%s. Going back to the checkpoint before it.", reason)
                for file in filter(
                    Path.exists, (damaged_path, damaged_path.with_suffix(".safetensors"))
                ):
                    self._run.require_lease()
                    file.rename(file.with_name(f"{file.name}.damaged"))
            return found
        if damaged or any(self._run.logs.glob("*.npy")):
            reasons = "; ".join(map(str, damaged.values())) or "there is none"
            raise RbiError(
                f"No checkpoint of {self._run.path} can be resumed: {reasons}. Restore "
                "checkpoints/ from a copy, or start a new experiment. Nothing was removed."
            )
        return None

    def discard_unfinished(self) -> None:
        """Remove the state of any checkpoint that was begun but not committed, to free space."""
        for path in self._run.checkpoints.glob(f"{_NUMBER}.safetensors"):
            if not path.with_suffix(".json").exists():
                self._run.remove(path)

    def prune(self) -> None:
        """Remove all but the newest checkpoints, and every file that those do not name."""
        run, manifests = self._run, self._manifests()
        needed = set(manifests[:_KEPT_CHECKPOINTS])
        for path in manifests[:_KEPT_CHECKPOINTS]:
            try:
                manifest = Manifest.read(path)
            except DamagedError:
                continue
            needed.add(path.with_suffix(".safetensors"))
            needed.update(run.snapshots / name for name in manifest.snapshots)
            needed.update(run.replay / name for name in manifest.replay)
        # Manifests go first, so that none is ever left without its files.
        files = [
            *manifests,
            *run.checkpoints.glob("[0-9]*[0-9].safetensors"),
            *run.snapshots.glob("step-*-launch-*[0-9].safetensors"),
            *run.replay.glob("*.chunks"),
            *run.path.glob("*/.*.part"),
        ]
        for path in files:
            if path not in needed:
                run.remove(path)

    def _snapshot_name(self, manifest: Manifest, which: str) -> str:
        """Return the file name of the weights that the user calls `which`."""
        run, eval_state = self._run, manifest.evaluations
        names = {"last": manifest.weights}
        if eval_state.best:
            names["best"] = eval_state.best.snapshot
        names |= {str(member.step): member.snapshot for member in eval_state.pool}
        names |= {str(kept.moment.step): kept.snapshot for kept in eval_state.kept}
        if (name := names.get(which.replace(",", "").replace("_", ""))) is None:
            raise RbiError(f"{run.path} has no weights {which!r}. Choose from {', '.join(names)}.")
        return name

    def _manifests(self) -> list[Path]:
        """Return the manifests' paths, newest first."""
        return sorted(self._run.checkpoints.glob(f"{_NUMBER}.json"), reverse=True)

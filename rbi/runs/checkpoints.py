"""A run's checkpoints: committing one, finding the newest whole one, and removing the rest."""

import logging
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from rbi.errors import DamagedError, RbiError
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Manifest
from rbi.runs.packing import Packed, read_packed
from rbi.store.files import write_whole

_KEPT = 2
_log = logging.getLogger(__name__)


class Checkpoint(NamedTuple):
    manifest: Manifest
    state: Packed


class Checkpoints:
    """Checkpoint N is `N.safetensors`, the files that `N.json` names, and last of all `N.json`."""

    def __init__(self, run: RunDirectory) -> None:
        self._run = run

    def write_state(self, state: bytes) -> Path:
        """Begin the next checkpoint. Returns the path for its manifest."""
        numbers = [int(path.name[:8]) for path in self._run.checkpoints.glob("[0-9]" * 8 + ".*")]
        path = self._run.checkpoints / f"{max(numbers, default=-1) + 1:08d}.json"
        write_whole(path.with_suffix(".safetensors"), [state])
        return path

    def newest_manifest(self) -> Manifest | None:
        """For readers, who may look while the learner writes."""
        for _ in range(3):
            for path in self._manifests():
                with suppress(DamagedError):
                    return Manifest.read(path)
        return None

    def weights(self, which: str) -> Packed:
        """Those of the "last" checkpoint, the "best" evaluation, or the snapshot of a step."""
        problem = "it has none yet"
        for path in self._manifests():
            try:
                return read_packed(self._run.snapshots / self._snapshot(Manifest.read(path), which))
            except DamagedError as error:
                if path.exists() and str(error) != problem:  # A live run may just have removed it.
                    _log.warning("%s. Going back to the checkpoint before it.", error)
                problem = str(error)
        raise RbiError(
            f"No checkpoint of {self._run.path} has whole weights {which!r}: {problem}. Resume the "
            "run, or choose other weights."
        )

    def recover(self) -> Checkpoint | None:
        """The newest whole checkpoint, for the learner. Newer, damaged ones are set aside."""
        damaged: dict[Path, DamagedError] = {}
        for path in self._manifests():
            try:
                found = Checkpoint(
                    Manifest.read(path), read_packed(path.with_suffix(".safetensors"))
                )
            except DamagedError as error:
                damaged[path] = error
                continue
            for bad, reason in damaged.items():
                _log.warning("%s. Going back to the checkpoint before it.", reason)
                for file in filter(Path.exists, (bad, bad.with_suffix(".safetensors"))):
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
        """Free the room of a checkpoint that was begun and could not be committed."""
        for path in self._run.checkpoints.glob("[0-9]" * 8 + ".safetensors"):
            if not path.with_suffix(".json").exists():
                path.unlink()

    def prune(self) -> None:
        """Remove all but the newest checkpoints, and every file that those do not name."""
        run, manifests = self._run, self._manifests()
        named = set(manifests[:_KEPT])
        for path in manifests[:_KEPT]:
            try:
                manifest = Manifest.read(path)
            except DamagedError:
                continue
            named.add(path.with_suffix(".safetensors"))
            named.update(run.snapshots / name for name in manifest.snapshots)
            named.update(run.replay / name for name in manifest.replay)
        # Manifests go first, so that none is ever left without its files.
        files = [
            *manifests,
            *run.checkpoints.glob("[0-9]*[0-9].safetensors"),
            *run.snapshots.glob("step-*-launch-*[0-9].safetensors"),
            *run.replay.glob("*.chunks"),
            *run.path.glob("*/.*.part"),
        ]
        for path in files:
            if path not in named:
                path.unlink(missing_ok=True)

    def _snapshot(self, manifest: Manifest, which: str) -> str:
        run, eval_state = self._run, manifest.evaluations
        names = {"last": manifest.weights} | (
            {"best": eval_state.best.snapshot} if eval_state.best else {}
        )
        names |= {str(kept.moment.step): kept.snapshot for kept in eval_state.kept}
        if (name := names.get(which.replace(",", "").replace("_", ""))) is None:
            raise RbiError(f"{run.path} has no weights {which!r}. Choose from {', '.join(names)}.")
        return name

    def _manifests(self) -> list[Path]:
        return sorted(self._run.checkpoints.glob("[0-9]" * 8 + ".json"), reverse=True)

"""Trained weights with the config that they need, from a run or from an exported file."""

from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Self

from rbi.config.config import Config
from rbi.errors import DamagedError, RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.directory import RunDirectory
from rbi.runs.migrations import CONFIG_VERSION, migrated_config
from rbi.runs.packing import Packed, pack, read_packed, unpack
from rbi.runs.record import FORMAT
from rbi.runs.trust import (
    is_own_run,
    is_signed,
    named_code,
    require_permission,
    require_trusted_agent,
    sign,
)
from rbi.store.files import write_whole
from rbi.store.store import Store


def stored_config(
    run: RunDirectory, allow_import: bool = False, algorithm: str | None = None
) -> Config:
    """Return the config of the run's latest launch.

    `algorithm` is the run's algorithm as the user has named it now, since its file may have moved.
    """
    record = run.record()
    stored, launch = record.algorithm_id, record.latest
    if not allow_import:
        given = ["algorithm"] if algorithm else []
        require_trusted_agent(
            run.path, stored, record.game_id, launch.config, launch.signature, given
        )
    return Config.from_values(algorithm or stored, record.game_id, launch.config)


def newest_weights(run: RunDirectory) -> Packed:
    """Return the weights that a live run last published, or else those of its last checkpoint.

    Nothing is written, so this does not disturb the run.
    """
    with suppress(RbiError, OSError):
        store = Store(Path(run.record().latest.store))
        if run.is_live and (data := store.get("weights")):
            return unpack(data)
    return Checkpoints(run).weights("last")


@dataclass(frozen=True)
class SavedAgent:
    """Trained weights and their config.

    Loading one imports only its algorithm and encoder. Call `permitted` before making its
    environment, which may import more.
    """

    config: Config
    weights: Packed
    source: Path
    is_own: bool
    """Whether its signature shows that this user made it."""
    allow_import: bool

    @classmethod
    def find(cls, source: str, base_dir: Path | None, checkpoint: str, allow_import: bool) -> Self:
        """Load the agent of an exported file, a run's path, or a unique part of a run's name."""
        if (path := Path(source).expanduser()).is_file():
            if checkpoint != "last":
                raise RbiError(f"{path} holds one set of weights. Leave out the checkpoint.")
            return cls._from_export(path, allow_import)
        return cls.of_run(Catalogue(base_dir).find(source), checkpoint, allow_import)

    @classmethod
    def find_all(
        cls, source: str, base_dir: Path | None, checkpoint: str, allow_import: bool
    ) -> list[Self]:
        """Load agents as `find` does. The checkpoint "all" gives every periodic snapshot."""
        if checkpoint != "all" or Path(source).expanduser().is_file():
            return [cls.find(source, base_dir, checkpoint, allow_import)]
        run = Catalogue(base_dir).find(source)
        manifest = Checkpoints(run).newest_manifest()
        if not (manifest and (kept := manifest.evaluations.kept)):
            raise RbiError(f"{run.path} has no periodic snapshot yet. Use --checkpoint last.")
        return [cls.of_run(run, str(one.moment.step), allow_import) for one in kept]

    @classmethod
    def of_run(cls, run: RunDirectory, checkpoint: str | None, allow_import: bool = False) -> Self:
        """Load the agent of a run. Without a `checkpoint`, it has the newest weights there are."""
        config = stored_config(run, allow_import)
        weights = Checkpoints(run).weights(checkpoint) if checkpoint else newest_weights(run)
        return cls(config, weights, run.path, is_own_run(run, config.values()), allow_import)

    def permitted(self) -> Self:
        """Return this agent, or raise RbiError if its environment would run untrusted code."""
        if not (self.is_own or self.allow_import):
            require_permission(self.source, named_code(self.config.game, self.config.values()))
        return self

    def export(self, path: Path) -> None:
        """Write the weights and the config to one safetensors file."""
        config = self.config
        values = {"format": FORMAT, "algorithm": config.algorithm, "game_id": config.game}
        values |= {"config": config.values(), "config_version": CONFIG_VERSION}
        values["progress"] = self.weights.values
        signature = sign(config.game, config.values(), config.algorithm) if self.is_own else None
        values["signature"] = signature
        write_whole(path, [pack(self.weights.arrays, values)])

    @classmethod
    def _from_export(cls, path: Path, allow_import: bool) -> Self:
        try:
            arrays, values = read_packed(path)
            if values["format"] > FORMAT:
                raise RbiError(f"{path} has format {values['format']}. Upgrade rbi to read it.")
            named = values["algorithm"], values["game_id"], migrated_config(values, path)
            signature = values.get("signature")
            if not allow_import:
                require_trusted_agent(path, *named, signature)
            config = Config.from_values(*named)
            weights = Packed(arrays, values["progress"])
        except (DamagedError, KeyError, TypeError, ValueError) as error:
            if path.suffix.lower() == ".onnx":  # Release 0.3.0 wrote its own format under any name.
                raise RbiError(f"rbi can't read ONNX. Run {path} with onnxruntime.") from error
            raise RbiError(
                f"{path} is damaged, or was not written by `rbi export`. Export the run again."
            ) from error
        is_own = is_signed(config.game, config.values(), signature, config.algorithm)
        return cls(config, weights, path, is_own, allow_import)

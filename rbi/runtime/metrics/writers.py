"""Other tools that a run's scalars are sent to."""

import importlib.util
import os
import zlib
from collections.abc import Mapping
from typing import Protocol

from rbi.aliases import with_former_keys
from rbi.errors import RbiError
from rbi.interfaces import Tensors
from rbi.runs.directory import RunDirectory


class MetricsWriter(Protocol):
    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None: ...

    def add_histograms(self, weights: Tensors, step: int) -> None: ...

    def flush(self) -> None: ...

    def commit(self) -> None:
        """A checkpoint now stands behind all that was added."""

    def close(self) -> None: ...


def require_wandb() -> None:
    if importlib.util.find_spec("wandb") is None:
        raise RbiError("--wandb needs `pip install wandb`. Or set log.wandb=false.")


class WeightsAndBiases:
    """All launches of a run go to one W&B run. Its own variables choose the account and mode."""

    def __init__(self, run: RunDirectory) -> None:
        import wandb

        record = run.record()
        first = record.launches[0]
        try:
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "rbi"),
                id=f"{zlib.crc32(f'{first.started} {first.store} {first.host}'.encode()):08x}",
                name=run.path.name,
                group=record.identity.identifier,
                config=record.identity.model_dump() | with_former_keys(record.latest.config),
                dir=run.path,
                resume="allow",
                reinit="create_new",
                settings=wandb.Settings(console="off", quiet=True),
            )
        except wandb.Error as error:
            raise RbiError(
                f"Weights & Biases did not start: {error} Run `wandb login`, set "
                "WANDB_MODE=offline, or resume with --set log.wandb=false."
            ) from error
        # Evaluations arrive late, and W&B's own step may never go back.
        self._run.define_metric("*", step_metric="step")
        self._held_back: list[dict[str, float]] = []

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        self._held_back.append({**metrics, "step": step})

    def add_histograms(self, weights: Tensors, step: int) -> None:
        pass

    def flush(self) -> None:
        pass

    def commit(self) -> None:
        """W&B can't take a row back, so it gets only those that no resume will drop."""
        for row in self._held_back:
            self._run.log(row)
        self._held_back = []

    def close(self) -> None:
        self._run.finish()

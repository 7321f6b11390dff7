"""The interface of the logger's back ends, and the one for Weights & Biases."""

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
    """A back end to which `MetricsLogger` passes its metrics."""

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None: ...

    def add_histograms(self, weights: Tensors, step: int) -> None: ...

    def flush(self) -> None: ...

    def commit(self) -> None:
        """Note that a checkpoint now covers all that was added, so no resume will undo it."""

    def close(self) -> None: ...


def require_wandb() -> None:
    """Raise an error if the wandb package is not installed."""
    if importlib.util.find_spec("wandb") is None:
        raise RbiError("log.wandb needs `pip install wandb`. Or set log.wandb=false.")


class WeightsAndBiases:
    """A `MetricsWriter` that sends all launches of a run to one W&B run.

    W&B's own environment variables choose the account and the mode. Offline, each launch is a W&B
    run of its own, since `wandb sync` may replace an earlier launch that has the same id.
    """

    def __init__(self, run: RunDirectory) -> None:
        import wandb

        record = run.record()
        first, launch = record.launches[0], len(record.launches) - 1
        run_id = f"{zlib.crc32(f'{first.started} {first.store} {first.host}'.encode()):08x}"
        try:
            is_offline = wandb.setup().settings.mode in ("offline", "dryrun")
            self._run = wandb.init(
                project=os.environ.get("WANDB_PROJECT", "rbi"),
                id=f"{run_id}-{launch}" if is_offline and launch else run_id,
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
                "WANDB_MODE=offline, or resume with log.wandb=false."
            ) from error
        # Evaluations arrive late, and W&B's own step can't decrease, so log ours as a metric.
        self._run.define_metric("*", step_metric="step")
        self._pending: list[dict[str, float]] = []

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        self._pending.append({**metrics, "step": step})

    def add_histograms(self, weights: Tensors, step: int) -> None:
        pass

    def flush(self) -> None:
        pass

    def commit(self) -> None:
        """Send the pending rows. W&B can't delete a row, so they wait for a checkpoint."""
        for row in self._pending:
            self._run.log(row)
        self._pending = []

    def close(self) -> None:
        self._run.finish()

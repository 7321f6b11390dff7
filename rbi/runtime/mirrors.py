"""Other tools that a run's scalars are sent to."""

import importlib.util
import os
import zlib
from collections.abc import Mapping
from typing import Protocol

from rbi.errors import RbiError
from rbi.interfaces import Tree
from rbi.runs.directory import RunDirectory
from rbi.store.files import explain_failed_write


class Mirror(Protocol):
    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None: ...

    def add_histograms(self, weights: Tree, step: int) -> None: ...

    def flush(self) -> None: ...

    def close(self) -> None: ...


class TensorBoard:
    def __init__(self, run: RunDirectory, start: int) -> None:
        from torch.utils.tensorboard import SummaryWriter  # Slow to import.

        self._folder = run.tensorboard
        # The purge is for a TensorBoard that is open and has read the rewound events.
        self._writer = SummaryWriter(str(run.tensorboard), purge_step=start + 1)

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        for name, value in metrics.items():
            self._writer.add_scalar(name, value, step)

    def add_histograms(self, weights: Tree, step: int) -> None:
        for name, tensor in weights.items():
            if tensor.is_floating_point() and tensor.numel() > 1:
                self._writer.add_histogram(f"weights/{name}", tensor, step, bins=64)

    def flush(self) -> None:
        with explain_failed_write(self._folder, 0):
            self._writer.flush()

    def close(self) -> None:
        self._writer.close()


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
                config=record.identity.model_dump() | record.launches[-1].config,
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

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        self._run.log({**metrics, "step": step})

    def add_histograms(self, weights: Tree, step: int) -> None:
        pass

    def flush(self) -> None:
        pass

    def close(self) -> None:
        self._run.finish()

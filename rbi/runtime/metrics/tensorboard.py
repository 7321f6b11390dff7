"""Writing TensorBoard's event files."""

import io
import os
import time
from collections.abc import Mapping
from typing import Any

import numpy as np

from rbi.interfaces import Tensors
from rbi.runs.directory import RunDirectory
from rbi.runtime.metrics.layer_names import readable_names
from rbi.store.files import explain_failed_write, make_folder

_BINS = 64


class TensorBoard:
    """A `MetricsWriter` that buffers events, and appends them to an event file on `flush`.

    Torch's SummaryWriter is not used: it writes from a thread, which a full disk kills, and its
    flush then hangs.
    """

    def __init__(self, run: RunDirectory, start: int) -> None:
        from tensorboard.compat.proto import event_pb2, summary_pb2  # Slow to import.
        from tensorboard.summary.writer.record_writer import RecordWriter

        self._events, self._summaries = event_pb2, summary_pb2
        self._buffer = io.BytesIO()
        self._records = RecordWriter(self._buffer)
        # TensorBoard reads the files in the order of their names.
        name = f"events.out.tfevents.{int(time.time())}.{time.time_ns() % 10**9:09d}.{os.getpid()}"
        self._run, self._name, self._size = run, name, 0
        self._add(file_version="brain.Event:2")
        # This makes a running TensorBoard drop the events after the step that was resumed from.
        self._add(step=start + 1, session_log=event_pb2.SessionLog(status="START"))
        self.flush()

    def add_scalars(self, metrics: Mapping[str, float], step: int) -> None:
        self._add_values([{"tag": tag, "simple_value": v} for tag, v in metrics.items()], step)

    def add_histograms(self, weights: Tensors, step: int) -> None:
        names = readable_names({name: tensor.ndim for name, tensor in weights.items()})
        values = [
            {"tag": f"weights/{names[name]}", "histo": _histogram(tensor.cpu().double().numpy())}
            for name, tensor in weights.items()
            if tensor.is_floating_point() and tensor.numel() > 1
        ]
        self._add_values(values, step)

    def flush(self) -> None:
        if data := self._buffer.getvalue():
            path = self._run.tensorboard / self._name
            self._run.require_lease()
            with explain_failed_write(path, len(data)):
                make_folder(path.parent)
                with path.open("ab") as file:
                    file.truncate(self._size)  # Drops what a failed write has left.
                    file.write(data)
            self._size += len(data)
            self._buffer.seek(0)
            self._buffer.truncate()

    def commit(self) -> None:
        pass

    def close(self) -> None:
        pass

    def _add_values(self, values: list[dict[str, Any]], step: int) -> None:
        self._add(step=step, summary=self._summaries.Summary(value=values))

    def _add(self, **fields: Any) -> None:
        self._records.write(self._events.Event(wall_time=time.time(), **fields).SerializeToString())


def _histogram(values: np.ndarray) -> dict[str, Any]:
    """Return the fields of TensorBoard's histogram message for `values`."""
    counts, _ = np.histogram(values, edges := np.linspace(values.min(), values.max(), _BINS + 1))
    return {
        "min": edges[0],
        "max": edges[-1],
        "num": values.size,
        "sum": values.sum(),
        "sum_squares": np.square(values).sum(),
        "bucket_limit": edges[1:].tolist(),
        "bucket": counts.tolist(),
    }

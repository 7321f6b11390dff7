"""The learner: a trainer, the feed of its batches, and the counters of the run."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from rbi.algorithms.common.schedules import follow_schedules, working_copy
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.aliases import schedule_metrics
from rbi.config.config import Config
from rbi.envs.goals import GoalRules
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.interfaces import (
    AlgorithmBuilder,
    Array,
    Arrays,
    DataTrainer,
    Hardware,
    Progress,
    Tensors,
    never,
    not_finite,
)
from rbi.runs.packing import Packed, pack
from rbi.runtime.common.policy_runner import OVERFLOW_REMEDY
from rbi.runtime.common.seeds import generator
from rbi.runtime.common.weights import pack_weights, to_arrays, to_tensors
from rbi.runtime.learner.batch_sources import BatchSource, OnPolicySource, ReplaySource
from rbi.runtime.learner.dataset_source import DatasetSource, ImitationSource
from rbi.runtime.learner.device_transfer import DeviceTransfer, make_transfer
from rbi.runtime.system.devices import decoder_threads

_FAULT_LIMIT = 10.0
_FAULT_FORGIVEN = 0.1
_log = logging.getLogger(__name__)


class _UnderWay(NamedTuple):
    """An update that the device may still be working on."""

    number: int
    metric_names: list[str]
    keys: Array
    fetched: Callable[[], Arrays]


class Learner:
    """It knows no store and no clock: it is given chunks, and asked to train."""

    def __init__(self, config: Config, algorithm: AlgorithmBuilder, hardware: Hardware) -> None:
        self._run, self._device = config.run, hardware.device
        self._scheduled = working_copy(config.agent)
        self._transfer = transfer = make_transfer(hardware.device, algorithm.batch_spec)
        self._lag = 0 if algorithm.batch_spec.on_policy else transfer.lag
        self._under_way: deque[_UnderWay] = deque()
        rng = generator(config.seed, "learner")
        torch.manual_seed(int(rng.integers(2**62)))
        self.trainer = algorithm.trainer(hardware)
        self.source = _make_source(config, algorithm, hardware, rng, transfer)
        for chunk in self.source.typical if isinstance(self.source, DatasetSource) else ():
            self.trainer.observe(chunk, Progress())
        self.steps = self.updates = 0
        self.samples = 0
        """Steps trained on in this launch."""
        self.high_score: float | None = None
        self._faults = 0.0

    @property
    def progress(self) -> Progress:
        run = self._run
        fraction = max(self.steps / run.steps, self.updates / run.updates if run.updates else 0)
        return Progress(self.steps, self.updates, min(fraction, 1.0), self.high_score)

    @property
    def wants_chunk(self) -> bool:
        return self.steps < self._run.steps and not self.source.must_train

    @property
    def is_finished(self) -> bool:
        if self._run.updates and self.updates >= self._run.updates:
            return True
        return self.steps >= self._run.steps and not self.source.must_train

    @property
    def _has_helper(self) -> bool:
        """A second thread gains more by other work than by a share of each small operation."""
        on_one_core = self._device.type == "cpu" and torch.get_num_threads() == 1
        return on_one_core and self._run.learner.prefetch and self.updates > 0

    def add_chunk(self, chunk: Chunk) -> Chunk:
        """Take in as much of a chunk as the run has steps left for, and return that part."""
        if chunk.steps > self._run.steps - self.steps:
            chunk = chunk.head(self._run.steps - self.steps)
        self.source.add(chunk, lag=self.updates - chunk.origin.updates)
        if self._has_helper:
            self.source.pause()  # The normalisers may change.
        self.trainer.observe(chunk, self.progress)
        self.steps += chunk.steps
        return chunk

    def step(self, should_stop: Callable[[], bool] = never) -> dict[str, float]:
        """Make one update, and return its metrics; on a GPU, those of one that is done by now."""
        batch, steps, keys = self.source.serve(
            self.trainer.groundwork() if self._has_helper else None
        )
        update = self.trainer.update(batch, self.progress, should_stop)
        self.samples, self.updates = self.samples + steps, self.updates + 1
        if isinstance(self.source, DatasetSource):
            self.steps = min(self.steps + steps, self._run.steps)
        results = {"metrics": torch.stack(list(update.metrics.values()))}
        results |= {} if update.priorities is None else {"priorities": update.priorities}
        fetched = self._transfer.fetch(results)
        self._under_way.append(_UnderWay(self.updates, list(update.metrics), keys, fetched))
        return self._conclude() if len(self._under_way) > self._lag else {}

    def gauges(self) -> dict[str, float]:
        """The feed's, the schedules', and how the trainer does on the steps that are held out."""
        batches = self.source.held_out() if isinstance(self.source, DatasetSource) else ()
        found = [cast(DataTrainer, self.trainer).validate(batch) for batch in batches]
        scheduled = follow_schedules(self._scheduled, self.progress)
        gauges = self.source.gauges() | schedule_metrics(scheduled)
        return gauges | {
            f"validation/{name.replace('/', '_')}": float(
                torch.cat([one[name] for one in found]).mean()
            )
            for name in (found[0] if found else ())
        }

    def weights(self) -> bytes:
        return pack_weights(_sound(self.trainer.weights()), self.progress)

    def state(self) -> bytes:
        """Everything but the replay's chunks."""
        while self._under_way:
            self._conclude()
        source = self.source.state()
        random = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self._device)
        arrays = _sound(with_prefixes(trainer=self.trainer.state_dict(), random=random))
        values: dict[str, Any] = {
            "steps": self.steps,
            "updates": self.updates,
            "high_score": self.high_score,
        }
        values |= {"chunks": [held.number for held in self.source.chunks]}
        return pack(arrays | source.arrays, values | source.values)

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Return to a `state`. `chunks` are those of its numbered chunks that could be read."""
        tensors, values = to_tensors(state.arrays), state.values
        self.trainer.load_state_dict(strip_prefix(tensors, "trainer"))
        torch.set_rng_state(tensors["random.cpu"])
        if self._device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"], self._device)
        self.source.restore(state, chunks)
        self.steps, self.updates = values["steps"], values["updates"]
        self.high_score = values["high_score"]

    def close(self) -> None:
        self.source.close()

    def _conclude(self) -> dict[str, float]:
        """Take in the oldest update's results. Too many that are not finite end the run."""
        number, names, keys, fetched = self._under_way.popleft()
        results = fetched()
        if "priorities" in results:
            self.source.update_priorities(keys, results["priorities"])
        metrics = dict(zip(names, results["metrics"].tolist(), strict=True))
        faulty = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
        if not faulty:
            self._faults = max(self._faults - _FAULT_FORGIVEN, 0.0)
            return metrics
        self._faults += 1
        if self._faults >= _FAULT_LIMIT:
            raise RbiError(
                f"Updates keep giving NaN or infinity, in {faulty}. They were not applied. "
                f"{OVERFLOW_REMEDY}"
            )
        _log.warning("Update %d gave NaN or infinity in %s, and was skipped.", number, faulty)
        return {}


def _make_source(
    config: Config,
    algorithm: AlgorithmBuilder,
    hardware: Hardware,
    rng: np.random.Generator,
    transfer: DeviceTransfer,
) -> BatchSource:
    run, batch_spec, stack = config.run, algorithm.batch_spec, config.run.env.stack
    if algorithm.data:
        data = DatasetSource(batch_spec, algorithm.data, stack, rng, transfer)
        return ImitationSource(batch_spec, stack, transfer, data) if batch_spec.on_policy else data
    if algorithm.replay:
        decoders = decoder_threads(run, hardware)
        goals = GoalRules(config.game, run.env) if algorithm.replay.hindsight else None
        return ReplaySource(batch_spec, algorithm.replay, stack, rng, transfer, decoders, goals)
    return OnPolicySource(batch_spec, stack, transfer)


def _sound(tensors: Tensors) -> dict[str, Array]:
    """The last check before weights reach an actor or the disk."""
    arrays = to_arrays(tensors)
    if name := not_finite(arrays):
        raise RbiError(
            f"The learner's {name} has overflowed, so it was neither published nor saved. The last "
            f"checkpoint stands. {OVERFLOW_REMEDY}"
        )
    return arrays

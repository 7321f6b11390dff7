"""The learner: an algorithm's trainer, the source of its batches, and the run's counters."""

import logging
import math
from collections import deque
from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, NamedTuple, cast

import numpy as np
import torch

from rbi.algorithms.common.schedules import scheduled_values
from rbi.algorithms.common.tensor_dict import strip_prefix, with_prefixes
from rbi.aliases import schedule_metrics
from rbi.config.config import Config
from rbi.envs.goals import GoalFunctions
from rbi.errors import MisfitError, RbiError
from rbi.experience.chunk import Chunk
from rbi.interfaces import (
    AlgorithmBuilder,
    Array,
    Arrays,
    DataTrainer,
    Hardware,
    Preprocess,
    Progress,
    Tensors,
    never,
    not_finite,
)
from rbi.runs.packing import Packed, pack
from rbi.runtime.common.curriculum import Curriculum
from rbi.runtime.common.policy_runner import OVERFLOW_REMEDY
from rbi.runtime.common.seeds import learner_generator
from rbi.runtime.common.weights import pack_weights, to_arrays, to_tensors
from rbi.runtime.compilation.steps import Compiler
from rbi.runtime.learner.batch_sources import BatchSource, OnPolicySource
from rbi.runtime.learner.dataset_source import DatasetSource, ImitationSource
from rbi.runtime.learner.device_transfer import DeviceTransfer, make_transfer
from rbi.runtime.learner.replay_source import ReplaySource
from rbi.runtime.learner.seeded_source import ReplayData, SeededSource
from rbi.runtime.system.devices import decoder_threads

_MOST_OVERFLOWS = 10.0
"""The run ends when its count of updates that overflowed reaches this."""
_OVERFLOW_DECAY = 0.1
"""Each finite update lowers that count by this."""
_log = logging.getLogger(__name__)


class _PendingUpdate(NamedTuple):
    """An update that the device may still be working on."""

    number: int
    metric_names: list[str]
    keys: Array | None
    results: Callable[[], Arrays]


class Learner:
    """Is given chunks and asked to train. It knows no store and no clock."""

    def __init__(
        self,
        config: Config,
        algorithm: AlgorithmBuilder,
        hardware: Hardware,
        data: ReplayData | None = None,
        is_serial: bool = False,
    ) -> None:
        self._run, self._agent_settings, self._device = config.run, config.agent, hardware.device
        keeps_frames = config.run.learner.frames_on_gpu
        self._transfer = make_transfer(hardware.device, algorithm.batch_spec, keeps_frames)
        self._pending: deque[_PendingUpdate] = deque()
        rng, torch_seed = learner_generator(config.seed)
        torch.manual_seed(torch_seed)
        scheduled = scheduled_values(config.agent, Progress())
        self.compiler = Compiler(config.run.learner.compile, hardware.device, scheduled, is_serial)
        self.trainer = algorithm.trainer(replace(hardware, compile=self.compiler))
        self.source = _make_source(config, algorithm, hardware, rng, self._transfer, data)
        for chunk in self.source.initial_chunks:
            self.trainer.observe(chunk, Progress())
        self.curriculum = Curriculum(config)
        self.steps = self.updates = 0
        self.samples = 0
        """Steps trained on in this launch."""
        self.high_score: float | None = None
        self._overflows = 0.0

    @property
    def progress(self) -> Progress:
        run = self._run
        fraction = max(self.steps / run.steps, self.updates / run.updates if run.updates else 0)
        return Progress(self.steps, self.updates, min(fraction, 1.0), self.high_score)

    @property
    def wants_chunk(self) -> bool:
        """Whether the run has steps left, and the updates have caught up with those so far."""
        return self.steps < self._run.steps and not self.source.must_train

    @property
    def is_compiling(self) -> bool:
        """Whether the next update should wait for its step to be compiled. Ask before each one."""
        return not self.compiler.is_ready(self.progress.fraction)

    @property
    def is_finished(self) -> bool:
        if self._run.updates and self.updates >= self._run.updates:
            return True
        return self.steps >= self._run.steps and not self.source.must_train

    def add_data(self) -> None:
        """Give a new run its data, if it has any. This counts as no step."""
        if isinstance(self.source, DatasetSource):
            cast(DataTrainer, self.trainer).count(self.source.training_batches())
        for chunk in self.source.add_data():
            self.trainer.observe(chunk, self.progress)

    def add_chunk(self, chunk: Chunk) -> Chunk:
        """Take in as much of a chunk as the run has steps left for, and return that part."""
        if chunk.steps > self._run.steps - self.steps:
            chunk = chunk.head(self._run.steps - self.steps)
        self.source.add(chunk, lag=self.updates - chunk.origin.updates)
        self.trainer.observe(chunk, self.progress)
        self.steps += chunk.steps
        return chunk

    def step(self, should_stop: Callable[[], bool] = never) -> dict[str, float]:
        """Make one update, and return its metrics; on a GPU, those of one that is done by now."""
        self.source.pads_rollouts = self.compiler.is_recording
        batch, steps, keys = self.source.sample(self._preprocessor)
        update = self.trainer.update(batch, self.progress, should_stop)
        self.samples, self.updates = self.samples + steps, self.updates + 1
        if self.source.counts_trained_steps:
            self.steps = min(self.steps + steps, self._run.steps)
        results = {"metrics": torch.stack(list(update.metrics.values()))}
        results |= {} if update.priorities is None else {"priorities": update.priorities}
        wait = self._transfer.to_host(results)
        self._pending.append(_PendingUpdate(self.updates, list(update.metrics), keys, wait))
        return self._collect_result() if len(self._pending) > self._transfer.lag else {}

    def gauges(self) -> dict[str, float]:
        """Return the source's metrics, the scheduled settings, and the validation losses."""
        scheduled = scheduled_values(self._agent_settings, self.progress)
        gauges = self.source.gauges() | schedule_metrics(scheduled)
        gauges |= self.curriculum.metrics(self.progress.fraction)
        trainer = cast(DataTrainer, self.trainer)
        results = [trainer.validate(batch) for batch in self.source.validation_batches()]
        for name in results[0] if results else ():
            mean = torch.cat([result[name] for result in results]).mean()
            gauges[f"validation/{name.replace('/', '_')}"] = float(mean)
        return gauges

    def weights(self, opponent: tuple[int, bytes] | None = None) -> bytes:
        """Return the policy's weights, the progress and the curriculum, packed for actors."""
        weights, progress = _require_finite(self.trainer.weights()), self.progress
        return pack_weights(weights, progress, self.curriculum.values(progress.fraction), opponent)

    def state(self) -> bytes:
        """Return everything that a checkpoint holds, but for the replay buffer's chunks."""
        while self._pending:
            self._collect_result()
        source = self.source.state()
        random = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self._device)
        arrays = _require_finite(with_prefixes(trainer=self.trainer.state_dict(), random=random))
        values: dict[str, Any] = {
            "steps": self.steps,
            "updates": self.updates,
            "high_score": self.high_score,
            "curriculum": self.curriculum.state(),
            "chunks": [chunk.number for chunk in self.source.chunks],
        }
        return pack(arrays | source.arrays, values | source.values)

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Return to a `state`. `chunks` are those of its numbered chunks that could be read."""
        tensors, values = to_tensors(state.arrays), state.values
        try:
            self.trainer.load_state_dict(strip_prefix(tensors, "trainer"))
        except (RbiError, RuntimeError) as error:  # Torch raises the latter for other shapes.
            raise MisfitError(str(error)) from error
        torch.set_rng_state(tensors["random.cpu"])
        if self._device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"], self._device)
        self.source.restore(state, chunks)
        self.steps, self.updates = values["steps"], values["updates"]
        self.high_score = values["high_score"]
        self.curriculum.restore(values.get("curriculum", {}))

    def close(self) -> None:
        self.compiler.close()
        self.source.close()

    def _preprocessor(self, ahead: int) -> Preprocess | None:
        """Return the work for a prefetching thread, where updates themselves use only one core.

        A second core gains more from that work than from a share of each small operation.
        """
        on_one_core = self._device.type == "cpu" and torch.get_num_threads() == 1
        return self.trainer.preprocessor(self.progress, ahead) if on_one_core else None

    def _collect_result(self) -> dict[str, float]:
        """Apply the oldest pending update's priorities, and return its metrics if finite."""
        number, names, keys, wait = self._pending.popleft()
        results = wait()
        if self.source.replay and keys is not None and "priorities" in results:
            self.source.replay.update_priorities(keys, results["priorities"])
        metrics = dict(zip(names, results["metrics"].tolist(), strict=True))
        faulty = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
        if not faulty:
            self._overflows = max(self._overflows - _OVERFLOW_DECAY, 0.0)
            return metrics
        self._overflows += 1
        if self._overflows >= _MOST_OVERFLOWS:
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
    replay_data: ReplayData | None,
) -> BatchSource:
    """Return the source of the batches that the algorithm asks for."""
    run, spec, stack = config.run, algorithm.batch_spec, config.run.env.stack
    if algorithm.data:
        data = DatasetSource(spec, algorithm.data, stack, rng, transfer)
        return ImitationSource(spec, stack, transfer, data) if spec.on_policy else data
    if algorithm.replay:
        threads = decoder_threads(run, hardware)
        goals = GoalFunctions(config.game, run.env) if algorithm.replay.hindsight else None
        arguments = spec, algorithm.replay, stack, rng, transfer, threads, goals
        return SeededSource(*arguments, replay_data) if replay_data else ReplaySource(*arguments)
    return OnPolicySource(spec, stack, transfer)


def _require_finite(tensors: Tensors) -> dict[str, Array]:
    """Return tensors as arrays. This is the last check before they reach an actor or the disk."""
    arrays = to_arrays(tensors)
    if name := not_finite(arrays):
        raise RbiError(
            f"The learner's {name} has overflowed, so it was neither published nor saved. The last "
            f"checkpoint stands. {OVERFLOW_REMEDY}"
        )
    return arrays

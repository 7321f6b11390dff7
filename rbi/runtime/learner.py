"""The learner: a trainer, its replay, and the pacing between the two."""

import logging
import math
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor

import torch

from rbi.algorithms.trees import merge, part_of
from rbi.config.config import Config
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.experience.replay import Replay, Sample
from rbi.interfaces import Algorithm, Hardware, Progress
from rbi.runs.packing import Packed, pack
from rbi.runtime.seeds import generator
from rbi.runtime.weights import pack_weights, to_arrays, to_tensors

_UNPACED_UPDATES = 100
"""How far an unpaced learner trains on after a chunk, if no other comes."""
_FAULT_LIMIT = 10.0
_FAULT_FORGIVEN = 0.1
_log = logging.getLogger(__name__)


class Learner:
    """It knows no store and no clock: it is given chunks, and asked to train."""

    def __init__(self, config: Config, algorithm: Algorithm, hardware: Hardware) -> None:
        self._run, self._plan, self._device = config.run, algorithm.replay, hardware.device
        self.batch_steps = algorithm.window.batch * algorithm.window.length
        rng = generator(config.seed, "learner")
        torch.manual_seed(int(rng.integers(2**62)))
        self.trainer = algorithm.trainer(hardware)
        self.replay = Replay(algorithm.window, self._plan, config.run.env.stack, rng)
        self.steps = self.updates = 0
        self.high_score: float | None = None
        self._gathered = 0  # Steps towards the warm-up.
        self._credit = 0.0  # Samples that the replay ratio still allows.
        self._faults = 0.0
        self._prefetcher = ThreadPoolExecutor(1) if config.run.learner.prefetch else None
        self._prefetched: Sample | None = None

    @property
    def progress(self) -> Progress:
        run = self._run
        fraction = max(self.steps / run.steps, self.updates / run.updates if run.updates else 0)
        return Progress(self.steps, self.updates, min(fraction, 1.0), self.high_score)

    @property
    def is_warm(self) -> bool:
        return self._gathered >= self._plan.warmup

    @property
    def can_train(self) -> bool:
        return self._credit >= self.batch_steps and self.replay.can_sample

    @property
    def wants_chunk(self) -> bool:
        return self.steps < self._run.steps and not (self._plan.ratio and self.can_train)

    @property
    def is_finished(self) -> bool:
        if self._run.updates and self.updates >= self._run.updates:
            return True
        return self.steps >= self._run.steps and not (self._plan.ratio and self.can_train)

    def take(self, chunk: Chunk) -> Chunk:
        """Take in as much of a chunk as the run has steps left for, and return that part."""
        if chunk.steps > self._run.steps - self.steps:
            chunk = chunk.head(self._run.steps - self.steps)
        self.replay.add(chunk)
        self.trainer.observe(chunk, self.progress)
        self.steps += chunk.steps
        self._gathered += chunk.steps
        if self._plan.ratio:
            past_warmup = min(chunk.steps, max(self._gathered - self._plan.warmup, 0))
            self._credit += self._plan.ratio * past_warmup
        elif self.is_warm:
            self._credit = _UNPACED_UPDATES * self.batch_steps
        return chunk

    def train(self) -> dict[str, float]:
        """Make one update, and return its metrics."""
        sample = self._prefetched or self.replay.sample()
        following = self._prefetcher and self._prefetcher.submit(self.replay.sample)
        try:
            batch = {name: t.to(self._device) for name, t in to_tensors(sample.batch).items()}
            update = self.trainer.update(batch, self.progress)
        finally:
            # Replay is not thread-safe: nothing may change it while a batch is drawn.
            self._prefetched = following.result() if following else None
        if update.priorities is not None:
            self.replay.update_priorities(sample.keys, update.priorities.cpu().numpy())
        self.updates += 1
        self._credit -= self.batch_steps
        values = torch.stack(list(update.metrics.values())).tolist()
        return self._finite(dict(zip(update.metrics, values, strict=True)))

    def weights(self) -> bytes:
        return pack_weights(self.trainer.weights(), self.progress)

    def state(self) -> bytes:
        """Everything but the replay's chunks."""
        replay, priorities = self.replay.state()
        random = {"cpu": torch.get_rng_state()}
        if self._device.type == "cuda":
            random["cuda"] = torch.cuda.get_rng_state(self._device)
        arrays = to_arrays(merge(trainer=self.trainer.state_dict(), random=random))
        values = {
            "steps": self.steps,
            "updates": self.updates,
            "high_score": self.high_score,
            "gathered": self._gathered,
            "credit": self._credit,
            "replay_steps": self.replay.ring.steps,
            "replay": replay,
        }
        return pack(arrays | {"priorities": priorities}, values)

    def restore(self, state: Packed, chunks: Iterable[tuple[int, Chunk]]) -> None:
        """Return to a `state`. If too few of its `chunks` are left, the warm-up fills them up."""
        tensors, values = to_tensors(state.arrays), state.values
        self.trainer.load_state_dict(part_of(tensors, "trainer"))
        torch.set_rng_state(tensors["random.cpu"])
        if self._device.type == "cuda" and "random.cuda" in tensors:
            torch.cuda.set_rng_state(tensors["random.cuda"], self._device)
        self.replay.restore(values["replay"], state.arrays["priorities"], chunks)
        self.steps, self.updates = values["steps"], values["updates"]
        self.high_score = values["high_score"]
        self._gathered, self._credit = values["gathered"], values["credit"]
        if self.replay.ring.steps < values["replay_steps"]:
            self._gathered = self.replay.ring.steps
            message = "Replay holds %s of the %s steps that it held at the checkpoint."
            _log.warning(message, f"{self._gathered:,}", f"{values['replay_steps']:,}")
        if not self.is_warm:
            self._credit = 0.0

    def close(self) -> None:
        if self._prefetcher:
            self._prefetcher.shutdown()

    def _finite(self, metrics: dict[str, float]) -> dict[str, float]:
        """The optimiser skips a step that is not finite. Too many of them end the run."""
        faulty = ", ".join(name for name, value in metrics.items() if not math.isfinite(value))
        if not faulty:
            self._faults = max(self._faults - _FAULT_FORGIVEN, 0.0)
            return metrics
        self._faults += 1
        if self._faults >= _FAULT_LIMIT:
            raise RbiError(
                f"Updates keep giving NaN or infinity, in {faulty}. They were not applied. "
                "Lower optimiser.lr, or bring the rewards and observations to a smaller scale."
            )
        _log.warning("Update %d gave NaN or infinity in %s, and was skipped.", self.updates, faulty)
        return {}

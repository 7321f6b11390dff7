"""What a run logs, written to the numpy tables and to its mirrors alike."""

import logging
import math
from collections import defaultdict, deque
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rbi.config.settings import LogSettings
from rbi.experience.chunk import Chunk, Episode
from rbi.interfaces import ActionSpec, Array, Tensors
from rbi.runs.directory import RunDirectory
from rbi.runs.manifest import Counters
from rbi.runs.tables import COLUMNS, Table, columns_of, settle_logs, table_path
from rbi.runtime.common.messages import ClientStats, Result
from rbi.runtime.metrics.tensorboard import TensorBoard
from rbi.runtime.metrics.writers import MetricsWriter, WeightsAndBiases

_RECENT_EPISODES, _KEPT_EPISODES = 20, 1000
_MOST_SHARES = 32
_log = logging.getLogger(__name__)


class MetricsLogger:
    """Metrics are averaged over a period, which `end_period` closes."""

    def __init__(
        self,
        run: RunDirectory,
        settings: LogSettings,
        info_keys: Sequence[str],
        actions: ActionSpec,
        start: Counters,
    ) -> None:
        self._run, self.period_start = run, start
        self._info_keys = list(dict.fromkeys(info_keys))
        self._unchecked_keys = set(info_keys)
        names = COLUMNS if settings.numpy else ()
        self._tables = {
            name: Table(table_path(run, name), columns_of(name, self._info_keys)) for name in names
        }
        self._writers: list[MetricsWriter] = [WeightsAndBiases(run)] if settings.wandb else []
        self._writers += [TensorBoard(run, start.step)] if settings.tensorboard else []
        self._actions, self._action_counts = actions, np.zeros(actions.size, np.int64)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._scores: list[float] = []
        self._episodes: deque[Episode] = deque(maxlen=_KEPT_EPISODES)
        self._sums: dict[str, float] = {}

    @property
    def recent_score(self) -> float | None:
        """The mean score of the latest training episodes, exploration included."""
        scores = [episode.score for episode in self.latest_episodes(_RECENT_EPISODES)]
        return float(np.mean(scores)) if scores else None

    def latest_episodes(self, count: int) -> list[Episode]:
        """Of training, in this launch."""
        return list(self._episodes)[-count:]

    def add_chunk(self, chunk: Chunk, now: Counters) -> None:
        self.add_metrics({"actors/policy_lag": now.updates - chunk.origin.updates})
        if chunk.steps:
            self._count_actions(chunk["action"][~chunk["first"]])
        for episode in chunk.episodes:
            self._add_episode(chunk.origin.actor, episode, now)

    def add_client_stats(self, tally: ClientStats, now: Counters) -> None:
        name = "clients/dropped_steps"
        self._sums[name] = self._sums.get(name, 0) + tally.dropped_steps
        for actor, episode in tally.episodes:
            self._add_episode(actor, episode, now)

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        for name, value in metrics.items():
            self._values[name].append(value)

    def end_period(self, now: Counters, gauges: Mapping[str, float]) -> None:
        means = {name: sum(values) / len(values) for name, values in self._values.items()}
        metrics = {
            **means,
            **_summary("episodes/score", self._scores),
            **self._action_shares(),
            **self._sums,
            **gauges,
        }
        for name, value in metrics.items():
            self._add_row("metrics", *now, name, value)
        self._add_scalars(metrics, now)
        self._values.clear()
        self._sums = dict.fromkeys(self._sums, 0)
        self._action_counts[:] = 0
        self._scores, self.period_start = [], now

    def add_result(self, result: Result, played: Counters) -> None:
        mode = result.job.mode
        for number, (*episode, info) in enumerate(result.episodes):
            self._add_row("evaluations", *played, mode, number, *episode, *self._info_row(info))
        means = {
            f"value/{name}_{mode}": float(np.mean([getattr(one, name) for one in result.episodes]))
            for name in ("predicted_value", "realised_return")
        }
        self._add_scalars(_summary(f"evaluation/{mode}", result.scores) | means, played)

    def log_eval_score(self, score: float, played: Counters) -> None:
        """Under one name, so that algorithms whose modes differ meet in one chart."""
        self._add_scalars({"evaluation/score": score}, played)

    def add_gain(self, gain: float, played: Counters) -> None:
        """What the improvement step was found to be worth."""
        self._add_row("metrics", *played, "step/evaluated_gain", gain)
        self._add_scalars({"step/evaluated_gain": gain}, played)

    def add_histograms(self, weights: Tensors, now: Counters) -> None:
        for writer in self._writers:
            writer.add_histograms(weights, now.step)

    def flush(self) -> None:
        for table in self._tables.values():
            table.flush()
        for writer in self._writers:
            writer.flush()

    def settle(self) -> dict[str, int]:
        """Bring all logs to disk, and return their sizes."""
        self.flush()
        return settle_logs(self._run)

    def commit(self) -> None:
        for writer in self._writers:
            writer.commit()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def _add_episode(self, actor: int, episode: Episode, now: Counters) -> None:
        _, score, length, capped, rank, info = episode
        self._add_row("episodes", *now, score, length, capped, rank, actor, *self._info_row(info))
        self.add_metrics({f"info/{key}": value for key, value in info.items()})
        self.add_metrics({"episodes/length": length})
        self._scores.append(score)
        self._episodes.append(episode)

    def _info_row(self, info: Mapping[str, float]) -> list[float]:
        for key in self._unchecked_keys - info.keys():
            _log.warning("An episode ended without info[%r], so NaN is logged for it.", key)
        self._unchecked_keys = set()
        return [info.get(key, math.nan) for key in self._info_keys]

    def _add_row(self, table: str, *row: Any) -> None:
        if self._tables:
            self._tables[table].add(row)

    def _add_scalars(self, metrics: Mapping[str, float], moment: Counters) -> None:
        for writer in self._writers:
            writer.add_scalars(metrics, moment.step)

    def _count_actions(self, action: Array) -> None:
        spec = self._actions
        if spec.kind == "Box":
            self.add_metrics({"shares/at_bounds": float((abs(action) >= 1).mean())})
        else:
            offsets = np.cumsum([0, *spec.parts[:-1]])
            self._action_counts += np.bincount((action + offsets).ravel(), minlength=spec.size)

    def _action_shares(self) -> dict[str, float]:
        spec, counts = self._actions, self._action_counts
        if not counts.any():
            return {}
        shares = counts * max(len(spec.parts), 1) / counts.sum()
        names = spec.names or map(str, range(spec.size))
        each = {f"shares/{name}": share for name, share in zip(names, shares, strict=True)}
        entropy = -float(shares @ np.log(shares + (shares == 0)))
        return (each if spec.size <= _MOST_SHARES else {}) | {"shares/entropy": entropy}


def _summary(prefix: str, scores: Sequence[float]) -> dict[str, float]:
    names = ("mean", "std", "min", "max") if scores else ()
    return {f"{prefix}_{name}": float(getattr(np, name)(scores)) for name in names}

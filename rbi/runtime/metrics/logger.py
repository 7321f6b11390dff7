"""The metrics logger, which writes a run's numpy tables and feeds TensorBoard and W&B."""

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
from rbi.runs.tables import COLUMNS, Table, columns_of, settle_logs
from rbi.runtime.common.messages import ClientStats, Result
from rbi.runtime.metrics.tensorboard import TensorBoard
from rbi.runtime.metrics.writers import MetricsWriter, WeightsAndBiases

_RECENT_EPISODES, _KEPT_EPISODES = 20, 1000
_MAX_LOGGED_ACTIONS = 32
"""The most actions for which each action's frequency is logged."""
_log = logging.getLogger(__name__)


class MetricsLogger:
    """Collects a run's metrics, episodes and evaluations, and writes them to its logs.

    Metrics are averaged over a logging period, which `end_period` closes. Episodes and evaluations
    get a row each.
    """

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
        self._tables = {name: Table(run, name, columns_of(name, self._info_keys)) for name in names}
        self._writers: list[MetricsWriter] = [WeightsAndBiases(run)] if settings.wandb else []
        self._writers += [TensorBoard(run, start.step)] if settings.tensorboard else []
        self._actions, self._action_counts = actions, np.zeros(actions.choices, np.int64)
        self._values: defaultdict[str, list[float]] = defaultdict(list)
        self._scores: list[float] = []
        self._episodes: deque[Episode] = deque(maxlen=_KEPT_EPISODES)
        self._sums: dict[str, float] = {}
        self.single_rows = 0
        """How often `add_single` has been called."""

    @property
    def recent_score(self) -> float | None:
        """The mean score of the latest training episodes, which include exploration."""
        scores = [episode.score for episode in self.latest_episodes(_RECENT_EPISODES)]
        return float(np.mean(scores)) if scores else None

    def latest_episodes(self, count: int) -> list[Episode]:
        """Return the last `count` training episodes of this launch."""
        return list(self._episodes)[-count:]

    def add_chunk(self, chunk: Chunk, now: Counters) -> None:
        """Log a chunk's episodes, its actions and its policy lag."""
        self.add_metrics({"actors/policy_lag": now.updates - chunk.origin.updates})
        if chunk.steps:
            self._count_actions(chunk["action"][~chunk["first"]])
        for episode in chunk.episodes:
            self._add_episode(chunk.origin.actor, episode, now)

    def add_client_stats(self, stats: ClientStats, now: Counters) -> None:
        """Log the dropped steps and the episodes that a server of thin clients reported."""
        name = "clients/dropped_steps"
        self._sums[name] = self._sums.get(name, 0) + stats.dropped_steps
        for actor, episode in stats.episodes:
            self._add_episode(actor, episode, now)

    def add_metrics(self, metrics: Mapping[str, float]) -> None:
        """Add values to be averaged over the current period."""
        for name, value in metrics.items():
            self._values[name].append(value)

    def end_period(self, now: Counters, gauges: Mapping[str, float]) -> None:
        """Write the period's averages, and `gauges` as they are, and start a new period."""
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

    def add_result(self, result: Result, counters: Counters) -> None:
        """Log an evaluation's episodes, at the counters that its snapshot was taken at."""
        mode = result.job.mode
        for number, (*episode, info) in enumerate(result.episodes):
            self._add_row("evaluations", *counters, mode, number, *episode, *self._info_row(info))
        means = {
            f"value/{name}_{mode}": float(
                np.mean([getattr(episode, name) for episode in result.episodes])
            )
            for name in ("predicted_value", "realised_return")
        }
        self._add_scalars(_summary(f"evaluation/{mode}", result.scores) | means, counters)

    def log_eval_score(self, score: float, counters: Counters) -> None:
        """Log an evaluation's main score under a name that all algorithms share.

        Algorithms with different evaluation modes then appear in one chart.
        """
        self._add_scalars({"evaluation/score": score}, counters)

    def add_single(self, name: str, value: float, counters: Counters) -> None:
        """Log one value of a metric in a row of its own, outside any period."""
        self._add_row("metrics", *counters, name, value)
        self._add_scalars({name: value}, counters)
        self.single_rows += 1

    def add_histograms(self, weights: Tensors, now: Counters) -> None:
        """Log a histogram of each weight tensor."""
        for writer in self._writers:
            writer.add_histograms(weights, now.step)

    def flush(self) -> None:
        """Write the buffered rows and events to their files."""
        for table in self._tables.values():
            table.flush()
        for writer in self._writers:
            writer.flush()

    def sync(self) -> dict[str, int]:
        """Sync all logs to disk, and return their sizes for a checkpoint's manifest."""
        self.flush()
        return settle_logs(self._run)

    def commit(self) -> None:
        """Tell the writers that a checkpoint now covers all that was logged."""
        for writer in self._writers:
            writer.commit()

    def close(self) -> None:
        for writer in self._writers:
            writer.close()

    def _add_episode(self, actor: int, episode: Episode, now: Counters) -> None:
        _, score, length, capped, rank, info = episode
        self._add_row("episodes", *now, score, length, capped, rank, actor, *self._info_row(info))
        self.add_metrics({f"info/{key}": info[key] for key in self._info_keys if key in info})
        self.add_metrics({"episodes/length": length})
        self._scores.append(score)
        self._episodes.append(episode)

    def _info_row(self, info: Mapping[str, float]) -> list[float]:
        """Return the values of `env.info_keys`. Warn of those that the first episode lacks."""
        for key in self._unchecked_keys - info.keys():
            _log.warning("An episode ended without info[%r], so NaN is logged for it.", key)
        self._unchecked_keys = set()
        return [info.get(key, math.nan) for key in self._info_keys]

    def _add_row(self, table: str, *row: Any) -> None:
        if self._tables:
            self._tables[table].add(row)

    def _add_scalars(self, metrics: Mapping[str, float], counters: Counters) -> None:
        for writer in self._writers:
            writer.add_scalars(metrics, counters.step)

    def _count_actions(self, action: Array) -> None:
        """Count the choices of actions [N, ...], and log how often numbers are at their bounds."""
        spec = self._actions
        if spec.numbers:
            action, numbers = np.split(action, [len(spec.parts)], axis=1)
            low, high = np.transpose(spec.limits or (-1, 1))
            at_bounds = (numbers <= low) | (numbers >= high)
            self.add_metrics({"shares/at_bounds": float(at_bounds.mean())})
        if spec.choices:
            offsets = np.cumsum([0, *spec.parts[:-1]])
            choices = (action.astype(np.int64) + offsets).ravel()
            self._action_counts += np.bincount(choices, minlength=spec.choices)

    def _action_shares(self) -> dict[str, float]:
        """Return each action's frequency in this period, and the entropy of those frequencies."""
        spec, counts = self._actions, self._action_counts
        if not counts.any():
            return {}
        shares = counts * max(len(spec.parts), 1) / counts.sum()
        names = spec.names or map(str, range(spec.choices))
        per_action = {f"shares/{name}": share for name, share in zip(names, shares, strict=True)}
        entropy = -float(shares @ np.log(shares + (shares == 0)))
        return (per_action if spec.choices <= _MAX_LOGGED_ACTIONS else {}) | {
            "shares/entropy": entropy
        }


def _summary(prefix: str, scores: Sequence[float]) -> dict[str, float]:
    """Return the mean, standard deviation, minimum and maximum of `scores`, if there are any."""
    names = ("mean", "std", "min", "max") if scores else ()
    return {f"{prefix}_{name}": float(getattr(np, name)(scores)) for name in names}

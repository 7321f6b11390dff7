"""The scores of runs by method, so that the runs of one method can be compared as its seeds."""

import logging
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Literal, TypeAlias

import pandas as pd

from rbi.aliases import RENAMED_KEYS
from rbi.analysis.loading import CONFIG, FRAMES_PER_STEP
from rbi.analysis.methods import MODE_LABEL, PROTOCOL, method_labels
from rbi.analysis.published import with_published
from rbi.envs.suites.names import RANDOM_AND_HUMAN
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import BEHAVIOURAL

Scale: TypeAlias = Literal["human", "min-max"] | None
KINDS = ("scores", "aggregates", "profile", "iqm", "improvement")
_ALL_MODES = "all"
_log = logging.getLogger(__name__)


@dataclass(frozen=True, kw_only=True)
class Comparison:
    """How runs are compared. The fields are the arguments of `plot_runs`."""

    by: str | Sequence[str] = "algorithm"
    kind: str = "scores"
    mode: str | None = None
    metric: str | None = None
    normalise: bool | str = False
    pool: bool = False
    pool_code: bool = False
    labels: Mapping[str, str] = field(default_factory=dict)
    against: str | None = None

    def __post_init__(self) -> None:
        if self.kind not in KINDS:
            raise RbiError(f"There is no kind {self.kind!r}. Choose one of {', '.join(KINDS)}.")
        if isinstance(self.normalise, str) and self.normalise != "min-max":
            raise RbiError(
                f'normalise can\'t be {self.normalise!r}. Give True, False or "min-max".'
            )
        if self.against not in (None, "published"):
            raise RbiError(f"Runs can be shown against published scores, not {self.against!r}.")
        if self.against and self.kind not in KINDS[:2]:
            raise RbiError(
                "Published scores are means, which suit the kinds scores and aggregates."
            )
        if self.metric and (self.against or self.scale == "human"):
            raise RbiError(
                f"There are no human or published values of {self.metric}. Leave them out."
            )

    @property
    def scale(self) -> Scale:
        return "min-max" if self.normalise == "min-max" else "human" if self.normalise else None

    @property
    def quantity(self) -> str:
        """The name of what is compared, before any renaming."""
        scale = {"human": "Human-normalised ", "min-max": "Min-max normalised ", None: ""}[
            self.scale
        ]
        return scale + (self.metric or ("score" if scale else "Score"))

    def named(self, label: str) -> str:
        """Return the name under which a label is shown."""
        return self.labels.get(label, label)

    def renamable(self, scores: pd.DataFrame) -> list[str]:
        """Return the labels that can be renamed."""
        return [*sorted(set(scores["method"])), *sorted(set(scores["game"])), self.quantity]

    def renamed(self, scores: pd.DataFrame) -> pd.DataFrame:
        """Rename the methods. Games keep their names until they are shown, to be looked up by."""
        known, methods = self.renamable(scores), scores["method"].map(self.named)
        if unknown := [label for label in self.labels if label not in known]:
            raise RbiError(f"There is no label {unknown[0]!r}. There are {'; '.join(known)}.")
        if methods.nunique() < scores["method"].nunique():
            raise RbiError("Two methods can't have the same label. To join their runs, pool them.")
        return scores.assign(method=methods)


def scores_by_method(
    rows: pd.DataFrame, how: Comparison, settings: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Return each run's mean score at each step, labelled with the `method` that it is a seed of.

    The columns are run, step, updates, seconds, score, frames, game, state, protocol, method, gain
    and source. `gain` is the unnormalised score of the run's first evaluation mode minus that of
    its behavioural policy, or NaN if it has none. Only a published score has a `source`.

    `settings` is as in `Tables`. Without it, the settings are columns of `rows`.
    """
    if settings is None:
        columns = [name for name in rows if str(name).startswith(CONFIG)]
        firsts = rows.drop_duplicates("run").set_index("run") if columns else rows
        rows, settings = rows.drop(columns=columns), firsts[columns]
    rows = _metric_as_score(rows, how.metric) if how.metric and len(rows) else rows
    if len(rows) and not ("score" in rows and f"{CONFIG}preset" in settings):
        raise RbiError(
            "Give the evaluations or episodes of rbi.load_runs(..., config=True), or its metrics "
            "together with the name of one as `metric`."
        )
    rows = _without_untrained(rows)
    if rows.empty:
        raise RbiError(
            "No run with scores matches. Check the base directory and the filters with `rbi list`, "
            "wait for a first evaluation, or start a run: rbi train rbi demo CartPole-v1"
        )
    renamed = {CONFIG + old: CONFIG + new for old, new in RENAMED_KEYS.items()}
    settings = settings.rename(columns=renamed)
    settings = settings.loc[:, ~settings.columns.duplicated()]  # A renamed key has both names.
    if how.mode and "mode" not in rows:
        raise RbiError("Only evaluations have modes. Leave out the mode.")
    rows = _split_by_mode(rows.assign(path=rows["run"]), settings, how.mode)
    gains, rows = _gains(rows), _select_mode(rows, None if how.mode == _ALL_MODES else how.mode)
    runs = rows.drop_duplicates("run").join(settings, on="path").set_index("run")
    by = [how.by] if isinstance(how.by, str) else how.by
    methods = method_labels(
        runs, by, how.pool, how.pool_code, bool(how.scale) or how.kind != "scores"
    )
    by_step = rows.groupby(["run", "step"], as_index=False, sort=False)
    scores = by_step[["updates", "seconds", "score"]].mean()
    per_step = runs["frames"] / runs["length"] if "length" in runs else runs[FRAMES_PER_STEP]
    scores = scores.assign(frames=scores["step"] * per_step.reindex(scores["run"]).to_numpy())
    labels = runs[["game", "state"]].assign(protocol=runs.get(PROTOCOL, "none"), method=methods)
    scores = scores.join(labels, on="run").assign(source=None)
    scores = scores.join(gains, on=["run", "step"]) if len(gains) else scores.assign(gain=math.nan)
    scores = with_published(scores) if how.against else scores
    scores = how.renamed(_normalised(scores, how.scale))
    if how.kind != "scores" and (lacking := ", ".join(lacking_games(scores))):
        _log.warning("These lack some of the environments, and are left out: %s.", lacking)
    return scores


def _without_untrained(rows: pd.DataFrame) -> pd.DataFrame:
    """Leave out the runs that have only their evaluation at step 0, which is no result."""
    is_trained = rows.groupby("run")["step"].transform("max") > 0
    if count := rows["run"][~is_trained].nunique():
        _log.warning("%d run(s) have no score after step 0 yet, and are left out.", count)
    return rows[is_trained] if count else rows


def lacking_games(scores: pd.DataFrame) -> list[str]:
    """Return the methods that have no score on some game."""
    games = scores.groupby("method")["game"].nunique()
    return games.index[games < scores["game"].nunique()].tolist()


def _metric_as_score(rows: pd.DataFrame, metric: str) -> pd.DataFrame:
    """Return the rows that hold a metric, or another column of episodes, with it as `score`."""
    if "name" in rows:
        names, values = set(rows["name"]), rows["value"].where(rows["name"] == metric)
    else:
        names, values = set(rows.select_dtypes(["number", "bool"])), rows.get(metric)
    if metric not in names:
        known = did_you_mean(metric, names) or f" They have {', '.join(sorted(names))}."
        raise RbiError(f"No run has logged {metric!r}.{known}")
    return rows.assign(score=values.astype(float)).dropna(subset="score")


def _split_by_mode(rows: pd.DataFrame, settings: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """Make each mode a run of its own: in every run for "all", and by default in ensembles."""
    if "mode" not in rows or mode not in (None, _ALL_MODES):
        return rows
    ensembles = settings.get(f"{CONFIG}members", pd.Series()).dropna().index
    is_split = rows["run"].isin(ensembles) | (mode == _ALL_MODES)
    label = rows["mode"].where(is_split, "")
    return rows.assign(run=rows["run"] + ("/" + label).where(is_split, ""), **{MODE_LABEL: label})


def _gains(rows: pd.DataFrame) -> pd.Series:
    """Return the first mode's mean score minus the behavioural policy's, by (run, step)."""
    if "mode" not in rows or not (rows["mode"] == BEHAVIOURAL).any():
        return pd.Series()
    improved, behavioural = (
        part.groupby(["run", "step"])["score"].mean()
        for part in (_select_mode(rows, None), rows[rows["mode"] == BEHAVIOURAL])
    )
    # A table that was filtered down to the behavioural mode would show a false gain of 0.
    has_both = rows.groupby("run")["mode"].nunique() > 1
    gains = (improved - behavioural).rename("gain")
    return gains[has_both[gains.index.get_level_values("run")].to_numpy()]


def _select_mode(rows: pd.DataFrame, mode: str | None) -> pd.DataFrame:
    """Keep each run's rows of `mode`, or of its first mode if it lacks that one."""
    if "mode" not in rows:
        return rows
    modes = sorted(rows["mode"].unique())
    if mode is not None and mode not in modes:
        raise RbiError(f"No run has the mode {mode!r}. Their modes are {', '.join(modes)}.")
    has_mode = (rows["mode"] == mode).groupby(rows["run"]).transform("any")
    first = rows.groupby("run")["mode"].transform("first")
    return rows[rows["mode"] == first.mask(has_mode, mode)]


def _normalised(scores: pd.DataFrame, scale: Scale) -> pd.DataFrame:
    """Rescale each game's scores, from random to human play, or from lowest to highest."""
    if scale is None:
        return scores
    if scale == "human":
        ends = pd.DataFrame(RANDOM_AND_HUMAN, ["min", "max"]).T
    else:
        ends = scores[scores["source"].isna()].groupby("game")["score"].agg(["min", "max"])
    joined = scores.join(ends, on="game", how="inner")
    if joined.empty:
        raise RbiError("Human scores exist for 57 Atari games only. Normalise by min-max instead.")
    if others := sorted(set(scores["game"]) - set(joined["game"])):
        _log.warning("There is no human score for %s, which is left out.", ", ".join(others))
    low, high = joined.pop("min"), joined.pop("max")
    return joined.assign(score=(joined["score"] - low) / (high - low).replace(0, 1))

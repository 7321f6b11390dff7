"""Published scores, to show beside those of runs with the same protocol and budget."""

import functools
import logging
from collections.abc import Collection
from importlib import resources
from typing import Any, NamedTuple

import pandas as pd

SECOND_HAND, APPROXIMATE = "†", "‡"
MARKS = {SECOND_HAND: "second-hand", APPROXIMATE: "read off a plot"}
_log = logging.getLogger(__name__)


class _Source(NamedTuple):
    text: str
    mark: str = ""


_SOURCES = {
    "btr": _Source("VIPTankz/BeyondTheRainbowICML, results.csv at 71cf61a; one evaluation"),
    "cleanrl": _Source("vwxyzjn/cleanrl, docs/rl-algorithms/pqn.md; training scores of 3 runs"),
    "diamond": _Source("Alonso et al. (DIAMOND), Table 6, in a public transcription", SECOND_HAND),
    "dopamine": _Source(
        "google/dopamine, baselines/atari; training scores of 5 runs, over the last million frames"
    ),
    "gymnax": _Source("RobertTLange/gymnax, README.md; one checkpoint, on a JAX port of the game"),
    "minatar": _Source(
        "kenjyoung/MinAtar, img/learning_curves.gif; training scores of 30 runs", APPROXIMATE
    ),
    "pgx": _Source("sotetsuk/pgx, examples/minatar-ppo; on a JAX port of the game", APPROXIMATE),
    "rliable": _Source("google-research/rliable, deep_rl_precipice_colab.ipynb", APPROXIMATE),
    "simba": _Source("dojeon-ai/SimbaV2, results/; 10 runs"),
    "spr-repository": _Source("van Hasselt et al. 2019, as quoted in mila-iqia/spr", SECOND_HAND),
    "transcription": _Source(
        "a public transcription of an unidentified paper's table", SECOND_HAND
    ),
    "zoo": _Source("DLR-RM/rl-baselines3-zoo, benchmark.md; one tuned run"),
}


@functools.cache
def _table() -> pd.DataFrame:
    """Return the table: protocol, method, game, step, score, and the `source` in words.

    The game "atari100k" holds the IQM of the human-normalised scores over that suite.
    """
    with (resources.files("rbi.analysis") / "published-scores.csv").open() as file:
        table = pd.read_csv(file)
    marks = table["source"].map(lambda key: _SOURCES[key].mark)
    sources = table["source"].map(lambda key: _SOURCES[key].text)
    return table.assign(
        name=table["method"],
        method=table["method"] + " (published)" + marks,
        source=sources + marks.map(lambda mark: f" ({MARKS[mark]})" if mark else ""),
    )


def with_published(scores: pd.DataFrame) -> pd.DataFrame:
    """Add the published scores of the games, protocols and budgets of the finished runs.

    Each becomes a run with one point, whose `source` is set.
    """
    table, keys = _table(), ["game", "protocol", "step"]
    ends = scores[scores["state"] == "finished"].drop_duplicates("run", keep="last")
    found = table.merge(ends.groupby(keys, as_index=False)[["frames"]].first(), on=keys)
    if found.empty:
        others = table[table["game"].isin(scores["game"])][["protocol", "step"]].drop_duplicates()
        budgets = [
            ", ".join(f"{step:,}" for step in sorted(steps))
            + " steps"
            + f" with the protocol {protocol}" * (protocol != "none")
            for protocol, steps in others.groupby("protocol")["step"]
        ]
        there_are = f"for {'; '.join(budgets)}" if budgets else "none for these environments"
        _log.warning(
            "No published score has a finished run's protocol and budget. There are %s.", there_are
        )
        return scores
    if found["step"].nunique() > 1:
        found["method"] += found["step"].map(" at {:,} steps".format)
    found["run"] = found.pop("name") + " " + found.index.astype(str)
    return pd.concat([scores, found.assign(state="finished")], ignore_index=True)


def explain_marks(methods: Collection[str]) -> str:
    """Return a line that explains the marks in these methods' labels."""
    used = (mark for mark in MARKS if any(mark in method for method in methods))
    return "   ".join(f"{mark} {MARKS[mark]}" for mark in used)


def published_iqm(run: str) -> dict[str, Any]:
    """Return the `value` and `source` of a published run's IQM on Atari 100k, if there is one."""
    table = _table().rename(columns={"score": "value"})
    found = table[(table["game"] == "atari100k") & (table["name"] == run.partition(" ")[0])]
    return next(iter(found[["value", "source"]].to_dict("records")), {})

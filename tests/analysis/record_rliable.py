"""Records what rliable makes of some scores. Run it where rliable is installed."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from rliable import library, metrics

rng = np.random.default_rng(0)
# [runs, games, evaluations]. They are rounded so that there are ties.
offsets = np.array([-0.3, 0, 0.2, 0.9, 1.5])[:, None]
scores = {
    name: (rng.gamma(2, 0.2, (6, 5, 3)) * gain * [0.2, 0.6, 1] + offsets).round(1)
    for name, gain in (("a", 1.0), ("b", 1.6))
}
finals = {name: values[..., -1] for name, values in scores.items()}
thresholds = np.linspace(-0.3, 2.5, 15).round(1)
statistics = {
    "median": metrics.aggregate_median,
    "iqm": metrics.aggregate_iqm,
    "mean": metrics.aggregate_mean,
    "optimality_gap": metrics.aggregate_optimality_gap,
}


def iqms(values):
    return np.array([metrics.aggregate_iqm(values[..., t]) for t in range(3)])


np.random.seed(0)
pair = {"b,a": (finals["b"], finals["a"])}
estimates = {
    "aggregates": library.get_interval_estimates(
        finals, lambda x: np.array([one(x) for one in statistics.values()]), reps=5000
    ),
    "iqm": library.get_interval_estimates(scores, iqms, reps=5000),
    "profile": library.create_performance_profile(finals, thresholds, reps=5000),
    "improvement": library.get_interval_estimates(
        pair, metrics.probability_of_improvement, reps=2000
    ),
}
recorded = {"rliable": version("rliable"), "scores": scores, "thresholds": thresholds, **estimates}
text = json.dumps(recorded, default=lambda values: np.round(values, 6).tolist())
Path(__file__).with_name("rliable.json").write_text(text + "\n")

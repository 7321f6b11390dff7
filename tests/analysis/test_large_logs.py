"""Plots of long runs take little memory, and show the same curves."""

import tracemalloc

import numpy as np
import pytest

from rbi import load_runs, plot_runs
from rbi.analysis import plotting
from rbi.runs.tables import COLUMNS, table_path
from tests.support.commands import rbi
from tests.support.stored_runs import add_run


def add_episodes(count):
    run = add_run("CartPole-v1", "ape", 0, [1], **{f"key{number}": 0 for number in range(100)})
    rng, rows = np.random.default_rng(0), np.zeros(count, COLUMNS["episodes"])
    rows["step"], rows["score"] = rng.integers(0, 2, count).cumsum() + 1, rng.normal(size=count)
    rows["length"] = 10
    np.save(table_path(run, "episodes"), rows)
    return rows


def test_the_command_draws_the_curve_of_all_episodes(tmp_path, monkeypatch):
    add_episodes(5000)
    figures = [plot_runs(load_runs(table="episodes", config=True))]

    def plot_scores(*arguments, plot=plotting.plot_scores):
        figures.append(plot(*arguments))
        return figures[-1]

    monkeypatch.setattr(plotting, "plot_scores", plot_scores)
    assert rbi(f"plot --training --out {tmp_path}/plot.png") == 0
    whole, averaged = (figure.axes[0].lines[0].get_xydata() for figure in figures)
    np.testing.assert_allclose(averaged, whole, atol=1e-9)


@pytest.mark.slow
def test_plotting_episodes_takes_little_more_memory_than_their_file(tmp_path):
    size = add_episodes(10**6).nbytes
    tracemalloc.start()
    try:
        assert rbi(f"plot --training --out {tmp_path}/plot.png") == 0
        assert tracemalloc.get_traced_memory()[1] < 2.5 * size
    finally:
        tracemalloc.stop()

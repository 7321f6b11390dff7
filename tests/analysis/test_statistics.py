"""The interquartile mean, its interval and the quartile band, against scipy and worked examples."""

import numpy as np
import pytest
from scipy.stats import bootstrap, trim_mean

from rbi.analysis import statistics
from rbi.analysis.figures.curves import median_and_quartiles
from rbi.analysis.statistics import bootstrap_interval, interquartile_mean


def test_the_interquartile_mean_by_hand_and_as_rliable_defines_it():
    assert interquartile_mean([np.array([100, 1, 2, 3, 4, 5, 6, -100])]) == 3.5
    for count in range(1, 14):
        scores = np.random.default_rng(count).normal(size=count)
        assert interquartile_mean([scores]) == pytest.approx(trim_mean(scores, 0.25))


def test_the_interval_matches_scipys_bootstrap_of_separate_samples():
    rng = np.random.default_rng(0)
    games = [rng.normal(mean, 1, 10) for mean in (0, 2, 9)]

    def statistic(*samples, axis):
        return trim_mean(np.concatenate(samples, axis), 0.25, axis)

    expected = bootstrap(games, statistic, method="percentile", rng=rng).confidence_interval
    assert tuple(bootstrap_interval(interquartile_mean, games)) == pytest.approx(
        tuple(expected), abs=0.04
    )


def test_differences_between_environments_do_not_widen_the_interval():
    assert bootstrap_interval(interquartile_mean, [np.zeros(4), np.full(4, 10.0)]).tolist() == [
        5,
        5,
    ]
    assert np.isnan(
        bootstrap_interval(interquartile_mean, [np.array([1.0]), np.array([2.0])])
    ).all()


def test_games_weigh_the_same_however_many_runs_they_have():
    games = [np.array([0.0]), np.array([0.5, 0.5, 3.5]), np.array([4.0, 6])]
    assert (statistics.median(games), statistics.mean(games)) == (1.5, 6.5 / 3)
    assert statistics.optimality_gap(games) == pytest.approx((1 + 1 / 3 + 0) / 3)
    assert statistics.performance_profile(games, np.array([0.5])) == pytest.approx(
        [(1 / 3 + 1) / 3]
    )


def test_a_band_ends_where_most_runs_have_ended():
    curves = [([0, 10], [0, 10]), ([0, 5, 10], [2, 2, 2]), ([0, 20], [4, 44])]
    x, quartiles = median_and_quartiles([tuple(map(np.array, curve)) for curve in curves])
    assert x.tolist() == [0, 5, 10]
    assert quartiles.T.tolist() == [[1, 2, 3], [3.5, 5, 9.5], [6, 10, 17]]

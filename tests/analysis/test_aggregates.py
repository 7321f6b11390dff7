"""Statistics over several games, from runs on disk, against values recorded from rliable."""

import json
from pathlib import Path

import numpy as np
import pytest

import rbi
from rbi.analysis import statistics
from rbi.envs.suites.names import RANDOM_AND_HUMAN, SUITES
from tests.support import commands
from tests.support.stored_runs import add_run

RLIABLE = json.loads(Path(__file__).with_name("rliable.json").read_text())
SCORES = {name: np.array(values) for name, values in RLIABLE["scores"].items()}
GAMES = SUITES["atari5"]


def raw(game, normalised):
    random, human = RANDOM_AND_HUMAN[game]
    return random + np.asarray(normalised) * (human - random)


@pytest.fixture(scope="module")
def base(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RBI_BASE_DIR", str(folder := tmp_path_factory.mktemp("base")))
        for method, scores in SCORES.items():
            for seed, game in np.ndindex(scores.shape[:2]):
                add_run(GAMES[game], method, seed, raw(GAMES[game], scores[seed, game]))
    return folder


@pytest.fixture(scope="module")
def runs(base):
    return rbi.load_runs(base, config=True)


def assert_recorded(table, kind, name, tolerance=0.03):
    values, intervals = (part[name] for part in RLIABLE[kind])
    np.testing.assert_allclose(table["value"], np.ravel(values), atol=1e-5)
    np.testing.assert_allclose([table["low"], table["high"]], intervals, atol=tolerance)
    assert (table["high"] - table["low"]).max() > 4 * tolerance


@pytest.mark.parametrize("method", SCORES)
def test_the_aggregates_are_rliables(runs, method):
    table = rbi.summarise_runs(runs, kind="aggregates", normalise=True).query("method == @method")
    assert table["statistic"].tolist() == ["median", "iqm", "mean", "optimality_gap", "atari5"]
    assert_recorded(table[:4], "aggregates", method, 0.025)


def test_the_median_over_all_games_is_that_of_each_games_mean(runs):
    row = rbi.summarise_runs(runs, normalise=True).query("game == 'all 5' and method == 'a'")
    expected = RLIABLE["aggregates"][0]["a"][:3]
    assert row[["median", "iqm", "mean"]].values[0] == pytest.approx(expected, abs=1e-5)
    assert abs(expected[0] - np.median(SCORES["a"][..., -1])) > 0.01


def test_the_iqm_over_training_is_rliables(runs):
    table = rbi.summarise_runs(runs, kind="iqm", normalise=True).query("method == 'b'")
    assert table["step"].tolist() == [100, 200, 300]
    assert_recorded(table, "iqm", "b")


def test_the_probability_of_improvement_is_rliables(runs):
    table = rbi.summarise_runs(runs, kind="improvement")
    assert table[["method", "other"]].values.tolist() == [["b", "a"]]
    assert_recorded(table, "improvement", "b,a")


def test_the_performance_profile_is_rliables(runs):
    games, (values, intervals) = list(SCORES["b"][..., -1].T), RLIABLE["profile"]

    def profile(games):
        return statistics.performance_profile(games, np.array(RLIABLE["thresholds"]))

    np.testing.assert_allclose(profile(games), values["b"], atol=1e-5)
    # One run of 30 is 0.033.
    np.testing.assert_allclose(
        statistics.bootstrap_interval(profile, games), intervals["b"], atol=0.034
    )
    table = rbi.summarise_runs(runs, kind="profile", normalise=True).query("method == 'b'")[:-1]
    expected = [(SCORES["b"][..., -1] > threshold).mean() for threshold in table["threshold"]]
    np.testing.assert_allclose(table["value"], expected)


def test_the_atari_5_estimate_by_hand(runs):
    table = rbi.summarise_runs(runs, kind="aggregates", normalise=True).set_index(
        ["method", "statistic"]
    )
    percents = np.maximum(100 * SCORES["a"][..., -1].mean(axis=0), 0)
    expected = np.prod((1 + percents) ** [0.3820, 0.0679, 0.3108, 0.1241, 0.0805]) - 1
    assert table["value"]["a", "atari5"] == pytest.approx(expected / 100)
    assert statistics.estimated_median([np.array([-1.0])], [0.5]) == 0


def test_min_max_scales_each_game_by_its_own_extremes(runs):
    table = rbi.summarise_runs(runs, normalise="min-max").set_index(["game", "method"])
    qbert = np.stack([scores[:, 4] for scores in SCORES.values()])
    expected = (qbert[1, :, -1].mean() - qbert.min()) / np.ptp(qbert)
    assert table["mean"]["qbert", "b"] == pytest.approx(expected)


@pytest.mark.parametrize(
    "kind, printed",
    [
        ("aggregates", "Optimality gap"),
        ("profile", "Atari-5"),
        ("iqm", "Median"),
        ("improvement", "Probability of improvement"),
    ],
)
def test_each_kind_has_a_figure_that_names_its_band_and_a_table(
    base, kind, printed, tmp_path, capsys
):
    assert (
        commands.rbi(f"plot --base-dir {base} --normalise --kind {kind} -o {tmp_path}/a.svg") == 0
    )
    assert printed in capsys.readouterr().out
    assert "95% stratified bootstrap intervals" in (tmp_path / "a.svg").read_text()


def test_a_method_that_lacks_a_game_is_left_out_with_a_warning(runs, caplog):
    partial = runs.query("not (algorithm == 'a' and game == 'qbert')")
    assert set(rbi.summarise_runs(partial, kind="aggregates", normalise=True)["method"]) == {"b"}
    assert "are left out: a." in caplog.text
    with pytest.raises(rbi.RbiError, match="needs two methods"):
        rbi.summarise_runs(partial, kind="improvement")
    with pytest.raises(rbi.RbiError, match="only on one scale"):
        rbi.summarise_runs(runs, kind="aggregates")

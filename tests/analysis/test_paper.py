"""What a paper needs of the figures and tables: protocols, published scores, labels and formats."""

import re
import shutil
import subprocess

import numpy as np
import pytest

import rbi
from rbi.analysis.tables import decimals_for
from rbi.envs.suites.names import SUITES
from rbi.text import as_score
from tests.support import commands
from tests.support.stored_runs import add_run


@pytest.fixture
def plotted(tmp_path, capsys):
    """A function that runs `rbi plot`, and returns the table and the figure's SVG."""

    def plot(options=""):
        capsys.readouterr()
        assert commands.rbi(f"plot {options} --out {tmp_path}/a.svg") == 0
        return capsys.readouterr().out, (tmp_path / "a.svg").read_text()

    return plot


def test_unlike_protocols_are_never_pooled_not_even_over_games(caplog):
    for game, protocol in (("pong", "machado"), ("pong", "noop"), ("qbert", "none")):
        add_run(game, "rbi", 0, [1], protocol=protocol)
    table = rbi.summarise_runs(rbi.load_runs(config=True), pool=True, normalise=True)
    assert table["method"].tolist() == ["rbi, machado", "rbi, noop", "rbi"]
    assert "which are never pooled" in caplog.text


def test_published_scores_are_those_of_the_protocol_and_budget_with_their_sources(plotted):
    add_run("boxing", "drq", 0, [5, 12], every=50_000, protocol="atari100k")
    table, figure = plotted("--against published")
    assert re.search(r"boxing +drq_eps \(published\)† +9.0\n", table)
    assert "spr (published)†, sr_spr (published)†: Alonso et al." in table
    assert "(second-hand)." in table and "† second-hand" in figure and "btr" not in table
    axes = rbi.plot_runs(rbi.load_runs(config=True), against="published").axes[0]
    assert [400_000, 9] in [line.get_xydata()[0].tolist() for line in axes.lines]


@pytest.mark.parametrize("protocol, every", [("none", 100_000), ("atari100k", 90_000)])
def test_without_a_published_score_the_warning_lists_those_there_are(
    protocol, every, plotted, caplog
):
    add_run("boxing", "drq", 0, [12], every=every, protocol=protocol)
    assert "published" not in plotted("--against published")[0]
    assert "100,000 steps with the protocol atari100k; 250,000" in caplog.text


def test_the_published_games_of_atari_100k_give_the_published_means():
    for game in SUITES["atari100k"]:
        add_run(game, "mine", 0, [100], every=100_000, protocol="atari100k")
    options = {"kind": "aggregates", "normalise": True, "against": "published"}
    table = rbi.summarise_runs(rbi.load_runs(config=True), **options)
    values = table.set_index([table["method"].str.partition(" ")[0], "statistic"])["value"]
    means = {"der": 0.350, "drq_eps": 0.465, "spr": 0.616, "sr_spr": 1.271, "bbf": 2.247}
    assert {name: values[name, "mean"] for name in means} == pytest.approx(means, abs=0.003)
    assert (values["spr", "iqm"], ("bbf", "iqm") in values) == (0.337, False)


def test_published_scores_of_two_budgets_stay_apart_and_change_no_scale():
    add_run("Hopper-v4", "sac", 0, [0, 10], every=50_000, steps=100_000)
    add_run("Hopper-v4", "sac", 0, [20], every=1_000_000, steps=1_000_000)
    add_run("Hopper-v4", "td3", 0, [5], every=300_000, state="running")
    table = rbi.summarise_runs(rbi.load_runs(config=True), against="published", normalise="min-max")
    assert table["mean"][:3].tolist() == [0.5, 1, 0.25]
    assert {method for method in table["method"] if method.startswith("sac (")} == {
        "sac (published) at 100,000 steps",
        "sac (published) at 1,000,000 steps",
    }


def test_a_run_with_only_its_untrained_score_is_left_out(caplog):
    add_run("pong", "rbi", 0, [-21], state="killed", every=0)
    add_run("pong", "rbi", 1, [20])
    assert rbi.summarise_runs(rbi.load_runs(config=True))["mean"].tolist() == [20]
    assert "1 run(s) have no score after step 0" in caplog.text


def test_over_all_games_a_method_is_split_alike_on_each_and_budgets_are_checked(caplog):
    for game, lr, steps in (("pong", 0.1, 300), ("pong", 0.5, 300), ("qbert", 0.1, 900)):
        add_run(game, "rbi", 0, [1], lr=lr, steps=steps)
    table = rbi.summarise_runs(rbi.load_runs(config=True), kind="aggregates", normalise=True)
    assert set(table["method"]) == {"rbi, lr=0.1"}
    assert "different numbers of steps on different games" in caplog.text


def test_a_table_has_no_empty_column_and_no_interval_of_two_seeds(plotted):
    for seed, score in enumerate([0.951, 0.959]):
        add_run("MiniGrid-v0", "ppo", seed, [score])
    header, row = (re.split("  +", line) for line in plotted()[0].splitlines())
    assert header == ["Game", "Method", "Runs", "Mean", "Median", "IQM", "Largest drop"]
    assert row[3:] == ["0.955", "0.955", "0.955", "0.000"]
    add_run("MiniGrid-v0", "ppo", 2, [0.9])
    assert "0.900 to 0.959" in plotted()[0]


@pytest.mark.parametrize(
    "values, decimals",
    [
        ([500, 21], 0),
        ([11843.4, 20.94], 1),
        ([11843.4, 0.00123], 3),
        ([0.00123], 5),
        ([0, np.nan], 0),
    ],
)
def test_a_column_has_one_precision(values, decimals):
    assert decimals_for(values) == decimals


def test_a_score_has_enough_digits():
    scores = [0.955, 0, -0.00123, 1, 21, 12345.67]
    assert [*map(as_score, scores)] == ["0.955", "0.0", "-0.00123", "1.00", "21.0", "12,345.7"]


def test_a_latex_table_uses_booktabs(plotted):
    add_run("[x]", "rbi", 0, [-3])
    lines = plotted("--table latex")[0].splitlines()
    assert [lines[i] for i in (1, 3, 5)] == [r"\toprule", r"\midrule", r"\bottomrule"]
    assert lines[4].startswith("{}[x] & rbi & 1 & $-$3 &")


@pytest.mark.slow
@pytest.mark.skipif(not shutil.which("pdflatex"), reason="needs LaTeX")
def test_latex_compiles_a_table_of_awkward_names(plotted, tmp_path):
    add_run("*a_b", "r&d 100%", 0, [-3])
    add_run("boxing", "{$x^2$}", 0, [5], every=100_000, protocol="atari100k")
    table = plotted("--table latex --against published")[0]
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    (tmp_path / "t.tex").write_text(start + table + r"\end{document}")
    subprocess.run(["pdflatex", "-halt-on-error", "t.tex"], cwd=tmp_path, check=True, timeout=60)


def test_methods_games_and_the_axis_can_be_renamed(plotted, capsys):
    add_run("pong", "rbi", 0, [1], lr=0.1)
    add_run("pong", "rbi", 0, [1], lr=0.5)
    table, figure = plotted(
        "--label 'rbi, lr=0.1=c=2 (ours)' --label pong=Pong --label Score=Return"
    )
    assert re.search(r"Pong +c=2 \(ours\)", table)
    assert all(f"<!-- {text} -->" in figure for text in ("c=2 (ours)", "Pong", "Return"))
    assert commands.rbi("plot --label ape=Ape-X") == 2
    assert "rbi, lr=0.1; rbi, lr=0.5; pong; Score" in capsys.readouterr().err
    with pytest.raises(rbi.RbiError, match="same label"):
        rbi.plot_runs(rbi.load_runs(config=True), labels={"rbi, lr=0.1": "rbi, lr=0.5"})


def test_the_axis_says_steps_outside_atari_and_a_lone_point_shows_its_spread():
    for seed, score in enumerate([1, 3, 9]):
        add_run("CartPole-v1", "ppo", seed, [score])
    add_run("pong", "ppo", 0, [1, 2])
    figure = rbi.plot_runs(rbi.load_runs(config=True))
    assert [axes.get_xlabel() for axes in figure.axes] == ["Agent steps", "Frames"]
    assert figure.axes[0].collections[0].get_segments()[0].tolist() == [[100, 2], [100, 6]]
    assert figure.legends[0].get_title().get_text().startswith("Median of 1 to 3 runs. The band")


def test_any_metric_can_be_drawn(plotted, capsys):
    assert commands.train(algorithm=f"{commands.OWN}:Doubled") == 0
    logged = commands.metric(commands.runs()[0], "own/action")
    rows = rbi.load_runs(table="metrics", config=True)
    (line,) = rbi.plot_runs(rows, metric="own/action").axes[0].lines
    np.testing.assert_allclose(line.get_ydata(), logged)
    table, figure = plotted("--metric own/action")
    assert f"{logged[-1]:.3g}" in table and "<!-- own/action -->" in figure
    assert "<!-- length -->" in plotted("--metric length --training")[1]
    assert commands.rbi("plot --metric own/acton") == 2
    assert "Did you mean own/action" in capsys.readouterr().err


def test_a_run_is_evaluated_at_step_0_which_changes_nothing_else():
    runs, seen = [], []
    for at_start in (True, False):
        config = {"eval.at_start": at_start, "replay.warmup": 100, "eval.episodes": 2}
        options = {"preset": "quick", "steps": 300, "seed": 0, "serial": True}
        runs.append(rbi.train("rbi", "CartPole-v1", config, seen.append, **options))
    assert [set(run.evaluations()["step"]) for run in runs] == [{0, 300}, {300}]
    assert [evaluation.step for evaluation in seen] == [300, 300]
    first, second = (rbi.load_policy(run, "best").module.state_dict() for run in runs)
    assert all((first[name] == second[name]).all() for name in first)

"""Dataframes, plots and tables, over runs whose scores are written by hand."""

import json
import re

import pandas as pd
import pytest
from PIL import Image

import rbi
from tests.support import commands
from tests.support.building import config_of
from tests.support.stored_runs import add_run


def methods(by="algorithm", **options):
    summary = rbi.summarise_runs(rbi.load_runs(config=True), by, **options)
    return dict(summary[["method", "runs"]].values.tolist())


@pytest.fixture
def study():
    for seed, final in enumerate([-20.7, 14.6, 14.6, 49.9]):
        add_run("pong", "rbi", seed, [-21, 60, final])
        add_run("boxing", "rbi", seed, [0, 0, 0.1 + 24])
    add_run("pong", "ape", 0, [-21, 0], "other", "running")


def test_one_dataframe_holds_all_runs_with_their_configs(study):
    rows = rbi.load_runs(config=True)
    assert list(rows)[:6] == ["run", "game", "algorithm", "identifier", "experiment", "seed"]
    assert (len(rows), set(rows["config.hidden"]), set(rows["frames"])) == (78, {"[8]"}, {40})
    assert set(rbi.load_runs(game="ALE/Pong-v5", algorithm=["rbi"])["seed"]) == {0, 1, 2, 3}
    assert rbi.load_runs(identifier="none").empty
    assert "rank" in rbi.load_runs(table="episodes")


def test_the_summary_is_of_final_scores_not_best_ones(study, caplog):
    summary = rbi.summarise_runs(rbi.load_runs(config=True), normalise=True)
    rows = summary.set_index(["game", "method"])
    assert rows.loc[("pong", "rbi"), ["runs", "iqm"]].tolist() == pytest.approx([4, 1])
    assert rows.loc[("all 2", "rbi"), "iqm"] == pytest.approx((1 + 2 + 2 + 2) / 4)
    assert ("all 2", "ape") not in rows.index
    assert "1 run(s) have not finished" in caplog.text


def test_the_summary_says_how_often_the_step_hurt_and_how_far_scores_fell(capsys, tmp_path):
    add_run("pong", "rbi", 0, [5, 9, 2, 20, 18], gains=[1, -1, 0, 2, -3])  # It falls by 7.
    add_run("pong", "rbi", 1, [1, 2, 3], gains=[1, 1, 1])
    add_run("pong", "rbi", 2, [4, 3, 1, 2], gains=[-1, 1, 1, 1])  # By 3.
    add_run("pong", "ape", 0, [10, -10])
    runs = rbi.load_runs(config=True)
    ape_row, rbi_row = rbi.summarise_runs(runs)[["hurt", "drop"]].values.tolist()
    assert (rbi_row, pd.isna(ape_row[0]), ape_row[1]) == ([3 / 12, 3], True, 20)
    assert rbi.summarise_runs(runs, mode="behavioural")["hurt"][1] == 3 / 12
    assert rbi.summarise_runs(runs[runs["mode"] == "behavioural"])["hurt"].isna().all()
    assert commands.rbi(f"plot --out {tmp_path}/a.png") == 0
    assert re.search(r"pong +rbi .* 25% +3(.0+)?\n", capsys.readouterr().out)


@pytest.mark.parametrize("x, last", [("frames", 1200), ("updates", 3), ("time", 3)])
def test_a_panel_for_each_game_shows_the_median_of_each_method(study, x, last):
    boxing, pong = rbi.plot_runs(rbi.load_runs(config=True), x=x, mode="second").axes
    assert (boxing.get_title(), len(boxing.lines), len(pong.lines)) == ("boxing", 1, 2)
    assert pong.lines[1].get_xydata()[-1].tolist() == pytest.approx([last, 114.6])
    assert boxing.lines[0].get_color() == pong.lines[1].get_color()


def test_methods_with_one_evaluation_get_a_row_each_and_a_point_for_each_run():
    for seed, score in enumerate([1, 2, 9]):
        add_run("pong", "rbi", seed, [score])
    add_run("pong", "ape", 0, [5])
    add_run("boxing", "rbi", 0, [7], every=50)
    runs = rbi.load_runs(config=True)

    boxing, pong = rbi.plot_runs(runs).axes

    assert [label.get_text() for label in boxing.get_yticklabels()] == ["ape", "rbi"]
    assert [line.get_xydata().tolist() for line in boxing.lines] == [[[7, 1]]]
    ape, own = (sorted(line.get_xydata().tolist()) for line in pong.lines)
    assert (ape, own) == ([[5, 0]], [[1, 1], [2, 1], [9, 1]])
    assert [median.get_segments()[0][0, 0] for median in pong.collections] == [5, 2]
    assert "after 50 to 100 steps" in pong.figure.legends[0].get_title().get_text()
    assert rbi.plot_runs(runs, x="time").axes[0].get_xlabel() == "Minutes"


def test_runs_with_other_settings_are_never_pooled_without_a_warning(caplog):
    for seed, lr in enumerate([0.1, 0.1, 0.5]):
        add_run("pong", "rbi", seed, [seed], lr=lr, **{"log.every": seed})
    runs = rbi.load_runs(config=True)
    apart = rbi.summarise_runs(runs)
    assert apart[["method", "runs"]].values.tolist() == [["rbi, lr=0.1", 2], ["rbi, lr=0.5", 1]]
    assert "differ in lr. They are kept apart" in caplog.text
    assert rbi.summarise_runs(runs, pool=True)["runs"].tolist() == [3]
    assert "differ in lr. They are pooled" in caplog.text
    caplog.clear()
    assert rbi.summarise_runs(runs, by="lr")["method"].tolist() == ["lr=0.1", "lr=0.5"]
    assert not caplog.text


def test_runs_with_other_code_are_pooled_only_on_request(caplog, tmp_path, capsys):
    for seed, (digest, lr) in enumerate([("a", 0.1), ("a", 0.1), ("b", 0.1), ("b", 0.5)]):
        add_run("pong", "rbi", seed, [1], codes=[(digest,)], lr=lr)
    assert methods() == {"rbi, lr=0.1, code=a": 2, "rbi, lr=0.1, code=b": 1, "rbi, lr=0.5": 1}
    assert "differ in code. They are kept apart; `pool_code` joins them" in caplog.text
    assert methods(pool_code=True) == {"rbi, lr=0.1": 3, "rbi, lr=0.5": 1}
    assert methods(pool=True) == {"rbi": 4}
    assert methods("code", pool=True) == {"code=a": 2, "code=b": 2}
    assert commands.rbi(f"plot --pool-code --out {tmp_path}/a.png") == 0
    assert re.search(r"rbi, lr=0.1 +3 ", capsys.readouterr().out)


def test_a_run_without_a_digest_is_pooled_unless_the_others_differ():
    add_run("pong", "rbi", 0, [1])
    add_run("pong", "rbi", 1, [1], codes=[("a",)])
    assert methods() == {"rbi": 2}
    add_run("pong", "rbi", 2, [1], codes=[("b",)])
    assert methods() == {"rbi, code=none": 1, "rbi, code=a": 1, "rbi, code=b": 1}


@pytest.mark.parametrize(
    "codes, digest",
    [
        ([("a", 0), ("a", 100)], "a"),
        ([("a", 0), ("b", 100), ("b", 150)], "a+b"),
        ([("a", 0), ("b", 0)], "b"),  # The first launch failed before it had saved a step.
        ([("a", 0), ("b", 200)], "a"),  # The run had finished.
    ],
)
def test_a_runs_code_is_that_of_the_launches_that_trained_it(codes, digest):
    add_run("pong", "rbi", 0, [1, 2], codes=codes)
    assert set(rbi.load_runs(config=True)["code"]) == {digest}


@pytest.mark.parametrize("codes, count", [([("a",)], 1), ([], 2)])
def test_the_digest_and_not_the_folder_tells_a_file(codes, count):
    for seed, folder in enumerate(["/here", "/there"]):
        settings = {"network.encoder": f"{folder}/net.py:Net", "eval.env": f"{folder}/env.py:Env"}
        settings["env.wrappers"] = [{"name": f"{folder}/env.py:Scaled", "factor": 2}]
        add_run("pong", "rbi", seed, [1], codes=codes, **settings)
    assert len(methods()) == count


def test_the_settings_of_a_switch_count_only_where_it_is_on():
    add_run("pong", "ape", 0, [1])
    add_run("pong", "ape", 1, [1], **{"rnd.enabled": False, "rnd.weight": 1})
    add_run("pong", "ape", 2, [1], **{"rnd.enabled": False, "rnd.weight": 2})
    assert methods() == {"ape": 3}
    add_run("pong", "ape", 0, [1], **{"rnd.enabled": True, "rnd.weight": 2})
    assert methods() == {"ape, rnd.enabled=False": 3, "ape, rnd.enabled=True": 1}
    add_run("pong", "ape", 0, [1], **{"rnd.enabled": True, "rnd.weight": 3})
    assert sorted(methods().values()) == [1, 1, 3]


@pytest.mark.parametrize("name", ["seed_steps", "enabled"])
def test_a_users_setting_counts_whatever_its_name(name):
    for seed, (value, lr) in enumerate([(False, 0.1), (False, 0.5), (True, 0.5)]):
        add_run("pong", "rbi", seed, [1], lr=lr, **{name: value})
    assert len(methods()) == 3


@pytest.mark.parametrize("game", ["pong", "CartPole-v1"])
def test_new_seeds_pool_with_those_of_release_0_3(game):
    for seed, version in enumerate([1, 2]):
        values = config_of("ape", {"env.version": version, "value.scale": "none"}, game).values()
        add_run(game, "ape", seed, [1], **{k: v for k, v in values.items() if k != "seed"})
    assert methods() == {"ape": 2}


def test_a_baseline_is_not_labelled_with_a_key_that_it_lacks():
    add_run("pong", "ape", 0, [1], "study-plain")
    add_run("pong", "rbi", 0, [1], "study-plain", c_max=2)
    add_run("pong", "rbi", 0, [1], "study-loose", c_max=4)
    assert list(methods()) == ["ape", "rbi, c_max=2", "rbi, c_max=4"]
    assert methods(["algorithm", "c_max"]) == methods()
    assert list(methods("c_max")) == ["ape", "c_max=2", "c_max=4"]
    assert list(methods("identifier")) == ["study-loose", "study-plain, ape", "study-plain, rbi"]


def test_with_no_arguments_it_plots_the_base_directory(study, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert commands.rbi("plot") == 0
    assert Image.open("results.png").width > 600
    assert re.search(r"pong +rbi +4 +14.6 +14.6 +14.6 +-20.7 to 49.9", capsys.readouterr().out)


def test_a_users_text_is_escaped_in_tables_and_plots(tmp_path, capsys):
    add_run("e.py:$x^$", "rbi", 0, [1], "_a_b", name=r"$\oops{$ | *b*")
    options = f"plot --by identifier --by name --out {tmp_path}/a.svg --table"
    assert commands.rbi(f"{options} latex") == 0
    assert r"\_a\_b, name=\$\textbackslash{}oops\{\$ $|$ *b*" in capsys.readouterr().out
    assert commands.rbi(f"{options} markdown") == 0
    assert r"\_a\_b, name=\$\\oops{\$ \| \*b\*" in capsys.readouterr().out
    assert r"<!-- _a_b, name=$\oops{$ | *b* -->" in (tmp_path / "a.svg").read_text()


@pytest.mark.parametrize(
    "options, message",
    [
        ("--game qbert", "No run with scores"),
        ("--by algorithn", "Did you mean algorithm"),
        ("--x epochs", "frames, steps"),
        ("--mode third", "first, second"),
        ("--out a.jpg", ".png"),
        ("--out missing/a.pdf", "can't be written"),
    ],
)
def test_a_plot_that_can_not_be_drawn_is_explained(study, options, message, capsys):
    assert commands.rbi(f"plot {options}") == 2
    assert message in capsys.readouterr().err


def test_a_damaged_run_does_not_hide_the_others(study, capsys):
    for record in commands.runs()[0].path.glob("run*.json"):
        record.write_text("{")
    assert commands.rbi("list --json") == 0
    output = capsys.readouterr()
    assert sorted(run["state"] for run in json.loads(output.out)) == ["finished"] * 7 + ["killed"]
    assert "run.json is damaged" in output.err


def test_postprocess_writes_csv_on_request():
    run = add_run("pong", "rbi", 0, [5])
    assert commands.rbi("postprocess --csv") == 0
    assert pd.read_csv(run.dataframes / "evaluations.csv")["score"].tolist() == [4, 6, 105]

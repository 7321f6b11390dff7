"""`rbi import`, on files that pandas, pyarrow and numpy write."""

from pathlib import Path

import gymnasium as gym
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from rbi import Run, load_policy
from rbi.runs.data_set_writer import DataSetWriter
from rbi.runs.data_sets import DataSet
from tests.support.commands import rbi, runs, train
from tests.support.data import TINY

LOG = """\
episode,step,obs_0,obs_1,action,reward,next_obs_0,next_obs_1,terminated,truncated
a,0,0.5,-1,0,1,1.5,-2,False,False
a,1,1.5,-2,1,2,2.5,-3,True,False
b,0,3.5,-4,1,3,4.5,-5,False,False
b,1,4.5,-5,0,4,5.5,-6,False,True
"""
EPISODES = [([0.5, 1.5, 2.5], [0, 1], [1, 2], True), ([3.5, 4.5, 5.5], [1, 0], [3, 4], False)]
"""For each episode of `LOG`: its observations' first entries, actions, rewards and termination."""


@pytest.fixture(autouse=True)
def in_a_new_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def log():
    Path("log.csv").write_text(LOG)
    return pd.read_csv("log.csv")


def save(content):
    """Write text as CSV, a dataframe or an Arrow table as Parquet, or a dict as .npz."""
    if isinstance(content, str):
        Path("log.csv").write_text(content, newline="")
        return "log.csv"
    if isinstance(content, dict):
        np.savez("log.npz", **content)
        return "log.npz"
    pyarrow.parquet.write_table(pa.table(content), "log.parquet")
    return "log.parquet"


def imported(content, options=""):
    """Import, and return each episode's fields."""
    assert rbi(f"import {save(content)} --out data {options}") == 0
    return [
        {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}
        for chunks in DataSet("data").episodes()
    ]


def outline(content, options=""):
    """Import, and return the episodes in the form of `EPISODES`."""
    return [
        (
            rows["observation"][:, 0].tolist(),
            rows["action"][1:].tolist(),
            rows["reward"][1:].tolist(),
            rows["terminated"][-1],
        )
        for rows in imported(content, options)
    ]


def as_arrays(log, **names):
    """Return the log's columns as arrays under other names."""
    columns = {name: log[name].to_numpy() for name in log} | {
        name: log[[f"{name}_0", f"{name}_1"]].to_numpy() for name in ("obs", "next_obs")
    }
    columns |= {"done": columns["terminated"] | columns["truncated"], "id": np.array([7, 7, 3, 3])}
    return {new: columns[old] for new, old in names.items()}


def with_lists(log, cell):
    arrays = as_arrays(log, obs="obs", next_obs="next_obs")
    lists = {name: [cell(row) for row in values] for name, values in arrays.items()}
    return log.drop(columns=log.filter(like="obs").columns).assign(**lists)


FORMS = {
    "plain": lambda log: LOG,
    "spreadsheet": lambda log: (
        "\ufeff" + (LOG.upper() + ",,,,,,,,,\n").replace(",", ";").replace("\n", "\r\n")
    ),
    "spaces": lambda log: LOG.replace(",", ", ") + "  \n",
    "unsorted": lambda log: log.iloc[[1, 3, 0, 2]].to_csv(),
    "interleaved environments": lambda log: (
        log.iloc[[0, 2, 1, 3]].drop(columns="step").rename(columns={"episode": "env_id"})
    ),
    "long ids": lambda log: LOG.replace("\na,", f"\n{10**25},").replace("\nb,", f"\n{10**25 + 1},"),
    "list cells": lambda log: with_lists(log, np.ndarray.tolist).to_csv(index=False),
    "array cells": lambda log: with_lists(log, np.array).to_csv(index=False),
    "cells of numpy scalars": lambda log: with_lists(log, tuple).to_csv(index=False),
    "parquet": lambda log: with_lists(log, list),
    "d4rl": lambda log: as_arrays(
        log,
        observations="obs",
        next_observations="next_obs",
        actions="action",
        rewards="reward",
        terminals="terminated",
        timeouts="truncated",
    ),
    "sb3": lambda log: {
        name: values[:, None]
        for name, values in as_arrays(
            log,
            observations="obs",
            next_observations="next_obs",
            actions="action",
            rewards="reward",
            dones="done",
            timeouts="truncated",
        ).items()
    },
    "rllib": lambda log: as_arrays(
        log,
        eps_id="id",
        t="step",
        obs="obs",
        new_obs="next_obs",
        actions="action",
        rewards="reward",
        terminateds="terminated",
        truncateds="truncated",
        dones="done",
    ),
    "minari": lambda log: (
        as_arrays(
            log,
            actions="action",
            rewards="reward",
            terminations="terminated",
            truncations="truncated",
        )
        | {"observations": np.arange(0.5, 6)}
    ),
    "imitation": lambda log: (
        as_arrays(log, acts="action", rews="reward")
        | {
            "obs": np.arange(0.5, 6),
            "indices": [2],
            "terminal": [True, False],
            "infos": np.array([{}] * 4),
        }
    ),
}


@pytest.mark.parametrize("form", FORMS)
def test_every_usual_form_gives_the_same_episodes(form, log):
    assert outline(FORMS[form](log)) == EPISODES


def test_it_says_what_it_took_each_column_for(log, capsys):
    imported(log.assign(user="me"))
    out, err = capsys.readouterr()
    assert ["next_observation", "next_obs_0,", "next_obs_1"] in map(str.split, out.splitlines())
    assert "Observations: Box(-inf, inf, (2,), float32)\nActions: Discrete(2)" in out
    assert "not used: user." in err
    assert len(err.splitlines()) == 1


def test_numbered_columns_are_in_numeric_order():
    columns = {f"obs_{i}": [i + 0.5] for i in sorted(range(12), key=str)}
    (rows,) = imported(pd.DataFrame(columns | {"action": [1], "reward": [0], "done": [1]}))
    assert rows["observation"][0].tolist() == [i + 0.5 for i in range(12)]


def test_other_names_are_mapped(log):
    names = {"obs_0": "x", "obs_1": "y", "next_obs_0": "next_x", "next_obs_1": "next_y"}
    log = log.rename(columns=names | {"action": "move"})
    (rows, _) = imported(log, "--column observation=y,x --column action=move")
    assert rows["observation"].tolist() == [[-1, 0.5], [-2, 1.5], [-3, 2.5]]


def test_without_next_observations_only_a_truncated_step_is_dropped(log, capsys):
    assert outline(log.drop(columns=["next_obs_0", "next_obs_1"])) == [
        ([0.5, 1.5, 1.5], [0, 1], [1, 2], True),
        ([3.5, 4.5], [1], [3], False),
    ]
    assert "1 episode(s) lack the observation" in capsys.readouterr().err


def test_a_terminal_step_needs_no_next_observation():
    assert outline(LOG.replace("2.5,-3", ","))[0] == ([0.5, 1.5, 1.5], [0, 1], [1, 2], True)


@pytest.mark.parametrize("old, new, last", [("1.5,-2,False", "9,-2,False", 9), ("a,1", "a,2", 1.5)])
def test_a_step_that_does_not_follow_cuts_the_episode(old, new, last, capsys):
    cut = [([0.5, last], [0], [1], False), ([1.5, 2.5], [1], [2], True), EPISODES[1]]
    assert outline(LOG.replace(old, new)) == cut
    assert "In 1 place(s)" in capsys.readouterr().err


def test_steps_after_the_end_are_dropped(capsys):
    assert outline(LOG.replace("-2,False", "-2,True"))[0] == ([0.5, 1.5], [0], [1], True)
    assert "1 episode(s) are marked as ended" in capsys.readouterr().err


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("has_next", [True, False])
def test_a_shuffled_log_with_holes_keeps_just_its_true_transitions(seed, has_next):
    rng = np.random.default_rng(seed)
    rows = [
        {"episode": episode, "step": t, "obs": 1e4 * episode + t, "action": t % 3, "reward": t}
        | {"next_obs": 1e4 * episode + t + 1, "terminated": t == length - 1 and episode % 2 == 0}
        for episode, length in enumerate([1100, 512, 511, *rng.integers(1, 6, 40)])
        for t in range(length)
        if episode < 3 or rng.random() < 0.7
    ]
    seen = {row["obs"] for row in rows}
    expected = [
        (row["obs"], row["action"], row["reward"], row["terminated"])
        for row in rows
        if has_next or row["terminated"] or row["next_obs"] in seen
    ]
    log = pd.DataFrame(rows).sample(frac=1, random_state=seed)
    found = []
    for one in imported(log if has_next else log.drop(columns="next_obs")):
        observations, ended = one["observation"][:, 0], one["terminated"][1:]
        assert (np.diff(observations) == (has_next | ~ended)).all()
        found += zip(observations[:-1], one["action"][1:], one["reward"][1:], ended, strict=True)
    assert sorted(found) == expected
    for chunks in DataSet("data").episodes():
        (summary,) = [episode for chunk in chunks for episode in chunk.episodes]
        assert (summary.row, summary.length) == (chunks[-1].rows - 1, sum(c.steps for c in chunks))


@pytest.mark.parametrize("options, terminated", [("", True), ("--column truncated=done", False)])
def test_done_alone_is_terminated_unless_it_is_mapped(options, terminated, log, capsys):
    arrays = as_arrays(log, **{one: one for one in ("obs", "next_obs", "action", "reward", "done")})
    assert [episode[-1] for episode in outline(arrays, options)] == [terminated] * 2
    assert ("time limit" in capsys.readouterr().err) == terminated


def test_the_observations_of_an_automatic_reset_get_a_warning(capsys):
    steps = np.arange(6.0)
    imported(
        {
            "obs": steps,
            "next_obs": steps + 1,
            "act": [0, 1] * 3,
            "rew": steps,
            "timeout": [0, 1] * 3,
        }
    )
    assert "resets itself" in capsys.readouterr().err


@pytest.mark.parametrize("names", [["action_prob"], ["logp"], ["action_prob", "logp"]])
def test_probabilities_are_stored_as_logarithms(names, log):
    chances = np.array([0.5, 0.25, 1, 0.125])
    columns = {"action_prob": chances, "logp": np.log(chances)}
    episodes = imported(log.assign(**{name: columns[name] for name in names}).iloc[[1, 3, 0, 2]])
    stored = np.concatenate([rows["behaviour_log_prob"][1:] for rows in episodes])
    np.testing.assert_allclose(np.exp(stored), chances, rtol=1e-6)


@pytest.mark.parametrize(
    "actions, options, space, stored",
    [
        ([-1, 1, 0, 0], "", "Discrete(3, start=-1)", [0, 2]),
        ([0, 1, 1, 0], "--set env.kwargs.action={choices=5}", "Discrete(5)", [0, 1]),
        ([[0, 1], [1, 0], [1, 0], [0, 1]], "", "Discrete(2)", [1, 0]),
        ([[0, 2], [1, 0], [1, 1], [0, 1]], "", "MultiDiscrete([2 3])", [[0, 2], [1, 0]]),
        ([0.5, -0.25, 0, 0], "", "Box(-1.0, 1.0", [[0.5], [-0.25]]),
        ([4, 1, 0, 0.5], "", "Box(0.0, 4.0", [[1], [-0.5]]),
        ([20, 1, 0, 0], "--set env.kwargs.action={low=-2,high=2}", "Box(-2.0, 2.0", [[1], [0.5]]),
    ],
)
def test_the_action_space_is_inferred_or_given(actions, options, space, stored, log, capsys):
    assert outline(log.assign(action=actions), options)[0][1] == stored
    out, err = capsys.readouterr()
    assert f"Actions: {space}" in out
    assert ("1 action(s) lie outside" in err) == (actions[0] == 20)


def test_images_and_named_parts_make_a_dict():
    images = np.random.default_rng(0).integers(256, size=(3, 3, 12, 10), dtype=np.uint8)
    arrays = {"obs/camera": images[:2], "obs/speed": [0.5, 1.5]}
    arrays |= {"next_obs/speed": [1.5, 2.5], "next_obs/camera": images[1:]}
    (rows,) = imported(arrays | {"action": [0, 1], "reward": [0, 1], "terminated": [0, 1]})
    np.testing.assert_array_equal(rows["observation/camera"], images.transpose(0, 2, 3, 1))
    assert rows["observation/speed"].tolist() == [[0.5], [1.5], [2.5]]


def test_a_game_gives_the_spaces():
    (rows,) = imported("state,action,reward,next_state,done\n0,1,0,4,1\n", "--game FrozenLake-v1")
    np.testing.assert_array_equal(rows["observation"], np.eye(16)[[0, 4]])


def test_a_logged_step_is_not_taken_for_several_frames():
    screens = np.full((2, 96, 96, 3), 200, np.uint8)
    arrays = {"obs": screens, "action": [[0, 1, 0]], "reward": [1], "terminated": [1]}
    (rows,) = imported(arrays, "--game CarRacing-v3")
    np.testing.assert_array_equal(rows["observation"], np.full((2, 84, 84), 200))
    assert DataSet("data").contents.setting.env["env.frame_skip"] == 1


REFUSALS = [
    (lambda log: log.assign(state=1), "", "could be obs_0, obs_1 or state"),
    (lambda log: log.rename(columns={"obs_1": "obs_2"}), "", "not numbered one by one"),
    (lambda log: log.drop(columns="action"), "", "--column action=NAME"),
    (lambda log: log.drop(columns="next_obs_1"), "", "differ in shape"),
    (lambda log: log, "--column action=acton", "Did you mean action?"),
    (lambda log: log, "--column rewards=reward", "Did you mean reward?"),
    (lambda log: log, "--game CartPole-v1", "does not fit Box"),
    (lambda log: log, "--set env.kwargs.action={choices=1}", "is not in Discrete(1)"),
    (lambda log: log.assign(step=0), "", "has that step already"),
    (lambda log: log.assign(terminated=2), "", "'terminated' is 2 in row 1"),
    (lambda log: log.assign(done=True), "", "'done' is True in row 1"),
    (lambda log: log.assign(action="left").to_csv(), "", "'action' is 'left' in row 1"),
    (lambda log: log.assign(action=[0, 5000, 1, 1]), "", "choices or quantities"),
    (lambda log: log.assign(prob=[1, 0, 1, 1]), "", "'prob' is 0 in row 2"),
    (lambda log: log.assign(reward="(4)").to_csv(), "", "'reward' is '(4)' in row 1"),
    (lambda log: log.assign(prob=1.5), "", "at most 1"),
    (lambda log: log.assign(logp=0.5), "", "above 0"),
    (lambda log: log.assign(prob=0.5, logp=-2), "", "log-probability differs"),
    (lambda log: LOG.replace("b,0,3.5", "b,0,"), "", "'obs_0' is nan in row 3"),
    (lambda log: LOG.replace("b,1", ",1"), "", "'episode' is empty in row 4"),
    (lambda log: LOG.replace(",", ";").replace(".", ","), "", "'0,5' in row 1"),
    (lambda log: LOG.replace("obs_1,action", "obs_0,action"), "", "Several columns"),
    (lambda log: LOG.splitlines(True)[0], "", "has no rows"),
    (lambda log: LOG + "a,2\n", "", "can't be read"),
    (lambda log: 'obs,action,reward\n"[1, 2]",0,0\n[1],0,0\n', "", "but 1 in row 2"),
    (lambda log: {"obs": [1, 2, 3, 4], "action": [0, 1], "reward": [0, 1]}, "", "4 observations"),
    (lambda log: {"obs": [1, 2], "action": [0, 1], "reward": [0]}, "", "'reward' has 1 rows"),
    (lambda log: {"obs": [1.0], "action": [0], "reward": [0]}, "", "No step of"),
]


@pytest.mark.parametrize("change, options, message", REFUSALS, ids=[one[2] for one in REFUSALS])
def test_a_fault_is_named_and_nothing_is_left(change, options, message, log, capsys):
    assert rbi(f"import {save(change(log))} --out data {options}") == 2
    assert message in capsys.readouterr().err
    assert not Path("data").exists()


@pytest.mark.parametrize("name", ["log.npz", "log.parquet", "log.pkl", "missing.csv"])
def test_a_file_of_another_kind_is_refused(name, capsys):
    for written in ("log.npz", "log.parquet", "log.pkl"):
        Path(written).write_text(LOG)
    assert rbi(f"import {name} --out data") == 2
    assert name in capsys.readouterr().err


def test_no_pickle_is_loaded(capsys):
    class Marker:
        def __reduce__(self):
            return open, ("unpickled", "w")

    file = save({"obs": np.array([Marker()]), "action": [0], "reward": [0]})
    assert rbi(f"import {file} --out data") == 2
    assert "never loaded" in capsys.readouterr().err
    assert not Path("unpickled").exists()


def test_an_interrupted_or_killed_import_blocks_no_other(log, monkeypatch):
    def add_and_stop(writer, *arguments, add=DataSetWriter.add):
        add(writer, *arguments)
        raise KeyboardInterrupt

    Path("data/.unfinished-killed").mkdir(parents=True)
    with monkeypatch.context() as patch:
        patch.setattr(DataSetWriter, "add", add_and_stop)
        assert rbi("import log.csv --out data") != 0
    assert outline(LOG) == EPISODES
    assert sorted(path.name for path in Path("data").iterdir()) == ["000000.chunks", "dataset.json"]
    assert rbi("import log.csv --out data") == 2


@pytest.mark.slow
@pytest.mark.parametrize("options", ["--serial", ""])
def test_a_policy_is_fitted_and_exported_without_an_environment(options, capsys):
    signs = np.random.default_rng(0).choice([-1.0, 1.0], 200)
    log = {
        "obs": signs,
        "action": (signs > 0) * 1,
        "reward": np.ones(200),
        "terminal": np.ones(200),
    }
    imported(log | {"prob": np.ones(200)})
    assert rbi(f"offline mine data {TINY} --steps 12800 --set optimiser.lr=0.01 {options}") == 0
    said = "".join(capsys.readouterr())
    assert "no environment to evaluate on" in said
    assert "client" not in said
    assert Run(runs()[0].path).state == "finished"
    assert rbi("export mine --out mine.safetensors") == 0
    policy = load_policy("mine.safetensors", seed=0)
    right = [policy.act(np.array([sign])) == (sign > 0) for sign in signs]
    assert np.mean(right) > 0.9


@pytest.mark.slow
def test_a_named_game_is_evaluated_on_and_imitated():
    env, rows = gym.make("CartPole-v1"), []
    for seed in range(4):
        observation, ended = env.reset(seed=seed)[0], False
        while not ended:
            following, reward, ended, *_ = env.step(seed % 2)
            rows.append((observation, seed % 2, reward, following, ended, 0.5))
            observation = following
    names = ["obs", "action", "reward", "next_obs", "terminated", "prob"]
    assert len(imported(pd.DataFrame(rows, columns=names), "--game CartPole-v1")) == 4
    assert rbi(f"offline demo data {TINY} --serial --steps 128") == 0
    assert len(Run(runs()[0].path).evaluations())
    assert train("--data data", "gail", steps=256) == 0

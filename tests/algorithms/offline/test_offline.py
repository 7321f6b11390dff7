import json
import shutil
import signal

import numpy as np
import pytest

from rbi import Run, load_policy
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.data_sets import DataSet
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.common.weights import loaded_policy
from rbi.runtime.launch.saved_agent import SavedAgent
from tests.support.commands import advance, metric, rbi, runs, train, wait_until
from tests.support.data import DOORS, TINY, doors_data

PICKS = [[0]] * 50 + [[1]] * 30 + [[2]] * 20
FIT = f"{TINY} --serial --steps 30000 --set optimiser.lr=0.02 --set optimiser.weight_decay=0"


@pytest.fixture
def data(tmp_path):
    return doors_data(tmp_path / "données", PICKS)


def learnt_beta_and_q():
    stored = SavedAgent.of_run(runs()[-1], "last")
    spaces = DataSet(stored.config.agent.data.path).contents.setting.spaces
    policy = loaded_policy(stored.config, spaces, stored.weights, None, np.random.default_rng(0))
    obs = {"observation": np.ones((1, 1), np.float32)}
    info = PolicyRunner(policy, 1, spaces.actions, np.ones(1), obs).act().info
    return info["beta"][0], info["value"] + info["advantage"][0]


def test_beta_is_cloned_q_is_fitted_and_each_step_is_worth_what_it_should_be(data, capsys):
    assert rbi(f"offline demo {data} {FIT} --set data.validation=0") == 0
    beta, q = learnt_beta_and_q()
    assert (beta, q) == (
        pytest.approx([0.5, 0.3, 0.2], abs=0.03),
        pytest.approx([0, 1, 2], abs=0.03),
    )
    assert metric(runs()[0], "step/distance")[-1] == pytest.approx(0.25, abs=0.02)
    assert metric(runs()[0], "step/predicted_gain")[-1] == pytest.approx(0.35, abs=0.03)

    assert rbi("eval demo --improvement all --episodes 1024 --n-envs 64") == 0
    report = json.loads((runs()[0].path / "eval.json").read_text())
    tilted = np.array([0.5, 0.3, 0.2]) * np.exp([0, 1, 2])
    exact = {"rerouted": 1.05, "tv": 1.2, "ppo": 1.55, "greedy": 2, "behavioural": 0.7}
    exact["kl"] = tilted @ [0, 1, 2] / tilted.sum()
    assert {name: one["mean"] for name, one in report["modes"].items()} == pytest.approx(
        exact, abs=0.1
    )
    assert report["modes"]["greedy"]["gain"]["mean"] == pytest.approx(1.3, abs=0.1)
    gain = report["modes"]["greedy"]["gain"]["mean"]
    assert f"greedy: 2.00 ± 0.0 over 1024 episodes; gain {gain:+.2f}" in capsys.readouterr().out
    assert load_policy("demo", mode="behavioural").act(np.ones(1)) in (0, 1, 2)


def test_counts_are_exact_and_keep_spibb_from_a_rare_action(tmp_path):
    data = doors_data(tmp_path / "data", [[0]] * 50 + [[1]] * 41 + [[2]] * 9)
    assert rbi(f"offline demo {data} {FIT} --set data.validation=0 --set rbi.step=spibb") == 0
    table = Checkpoints(runs()[0]).weights("last").arrays["counts.table"]
    assert sorted(table[table > 0]) == [9, 41, 50]
    pi = load_policy("demo").predict(np.ones(1)).probabilities
    assert pi == pytest.approx([0, 0.91, 0.09], abs=0.03)


@pytest.mark.parametrize(
    "options, value", [("", 0.7), ("--set target_policy=pi --set rbi.step=greedy", 2)]
)
def test_td_targets_find_the_values_of_beta_or_of_pi(options, value, tmp_path):
    # The episodes are long, so that their returns can't give the greedy policy's values.
    data = doors_data(tmp_path / "data", [[0, 0, 0, 0, 0, 1, 1, 1, 2, 2]] * 10, endless=True)
    td = "--set q_target=td --set target_rate=0.1 --set discount=0.5 --set eval.max_frames=3"
    assert rbi(f"offline demo {data} {FIT} {td} {options}") == 0
    assert learnt_beta_and_q()[1] == pytest.approx(np.array([0, 1, 2]) + value, abs=0.06)


def test_cqls_penalty_moves_q_to_where_its_gradient_balances_the_errors(data):
    assert rbi(f"offline demo {data} {FIT} --set data.validation=0 --set cql_weight=0.5") == 0
    frequency, q = np.array([0.5, 0.3, 0.2]), np.array(learnt_beta_and_q()[1])
    gradient = frequency * (q - [0, 1, 2]) + 0.5 * (np.exp(q) / np.exp(q).sum() - frequency)
    assert gradient == pytest.approx(0, abs=0.02)
    assert q[2] < 1.6


def test_a_cut_off_episode_does_not_count_as_ended(tmp_path):
    data = doors_data(tmp_path / "data", [[1, 1, 1]] * 10, endless=True)
    assert rbi(f"offline demo {data} {FIT} --set discount=0.5 --set eval.max_frames=3") == 0
    assert learnt_beta_and_q()[1][1] == pytest.approx(1 / (1 - 0.5), abs=0.02)


def test_held_out_episodes_are_never_trained_on(tmp_path):
    data = doors_data(tmp_path / "data", [[0], [2]])
    assert rbi(f"offline demo {data} {FIT} --steps 6000 --set log.every=3000") == 0
    found = Run("demo").metrics().groupby("name")["value"].last()
    assert (found["policy/accuracy"], found["validation/policy_accuracy"]) == (1, 0)
    assert found["validation/loss_policy"] > 3 > 0.05 > found["loss/policy"]


def test_a_resume_changes_nothing_and_follows_data_that_has_moved(data, tmp_path, capsys):
    options = f"{TINY} --serial --set optimiser.final_lr_share=1 --set data.episodes=50"
    assert rbi(f"offline whole {data} {options} --steps 1280") == 0
    assert rbi(f"offline parts {data} {options} --steps 640") == 0
    moved = shutil.move(data, tmp_path / "moved")
    assert rbi("resume parts --serial --steps 1280") == 2
    other = doors_data(tmp_path / "other", PICKS[::-1])
    assert rbi(f"resume parts --serial --steps 1280 --set data.path={other}") == 2
    errors = capsys.readouterr().err
    assert "Set data.path" in errors
    assert "not the data set that this run began with" in errors
    assert rbi(f"resume parts --serial --steps 1280 --set data.path={moved}") == 0
    np.testing.assert_equal(*(Checkpoints(run).weights("last").arrays for run in runs()))
    assert set(metric(runs()[0], "data/episodes")) == {45}


def test_it_survives_a_kill_and_a_signal_and_takes_no_actors(data, shell, capsys):
    options = f"{TINY} --steps 1e9 --set checkpoint.minutes=0.01 --set eval.workers=1"
    command = f"offline demo {data} {options} --run-dir base/results/run"
    first = shell.rbi(command)
    advance()
    assert first.workers("actor") == []
    assert rbi("actors run --n-actors 1") == 2
    assert "has no actors" in capsys.readouterr().err
    first.kill()
    first.wait()
    second = shell.rbi(command)
    wait_until(lambda: "Resumed at" in second.output)
    advance()
    second.send_signal(signal.SIGTERM)
    assert (second.finish(), runs()[0].state) == (3, "stopped")


@pytest.mark.slow
def test_a_study_compares_sizes_of_data(data, tmp_path):
    (tmp_path / "sizes.toml").write_text(
        f'preset = "quick"\ngames = "{DOORS}"\nalgorithms = "offline"\n'
        f'[settings]\nsteps = 256\neval.workers = 0\ndata.path = "{data}"\n'
        "[variants.ten]\ndata.episodes = 10",
        encoding="utf-8",
    )
    assert rbi(f"sweep {tmp_path}/sizes.toml") == 0
    assert metric(runs()[0], "data/episodes").tolist() == [9]


def test_another_users_data_set_runs_no_code_unasked(data, tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "someone else"))
    for command in (f"offline demo {data}", f"train offline demo {DOORS} --set data.path={data}"):
        assert rbi(command) == 2
        assert "--allow-import" in capsys.readouterr().err
    assert rbi(f"offline demo {data} {TINY} --serial --steps 64 --allow-import") == 0


@pytest.mark.parametrize(
    "command, message",
    [
        ("offline demo {data}/none", "is no data set"),
        ("train offline demo CartPole-v1", "Name one with --data"),
        ("train offline demo CartPole-v1 --set data.path={data}", "not of CartPole-v1"),
        ("offline demo {data} --set data.episodes=101", "has 100 episodes"),
        ("offline demo {data} --set data.episodes=1", "none to train on"),
        ("offline demo {data} --n-actors 2", "has no actors"),
        ("offline demo {data} --set network.lstm=8", "no LSTM"),
    ],
)
def test_wrong_input_is_refused_before_a_run_is_made(data, command, message, capsys):
    assert rbi(command.format(data=data)) == 2
    assert (message in capsys.readouterr().err, runs()) == (True, [])


@pytest.mark.parametrize("name", ["dataset.json", "000000.chunks"])
def test_a_damaged_data_set_is_named(data, name, capsys):
    (data / name).write_bytes((data / name).read_bytes()[:-1])
    assert rbi(f"offline demo {data} {TINY} --serial --steps 64") in (1, 2)
    assert f"{name} is " in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, step", [("rbi", "tv"), ("rbi", "greedy"), ("rbi_rnn", "kl"), ("rbi_rnn", "ppo")]
)
def test_any_step_trains_online_and_its_gain_is_logged(algorithm, step):
    assert train(f"--set rbi.step={step} --set eval.every=300", algorithm) == 0
    means = Run("demo").evaluations().groupby(["mode", "step"])["score"].mean()
    gains = (means[step] - means["behavioural"]).tolist()
    assert metric(runs()[0], "step/evaluated_gain").tolist() == pytest.approx(gains)
    assert 0 < metric(runs()[0], "step/distance")[-1] < 1


def test_only_a_run_with_a_beta_can_take_a_step(capsys):
    assert (train(steps=100), rbi("eval demo --improvement tv")) == (0, 2)
    assert "ape has no policy beta" in capsys.readouterr().err

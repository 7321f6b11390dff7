"""`--data` for algorithms with a replay buffer."""

import shutil
from pathlib import Path

import numpy as np
import pytest
import torch

import rbi
from rbi.experience.chunk import Chunk
from rbi.experience.conversion import Part, converted
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.packing import unpack
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.seeded_source import ReplayData
from tests.support import commands
from tests.support.building import Bench
from tests.support.commands import ENVS, metric, runs, small
from tests.support.data import DOORS, doors_data

RELEASE = Path(__file__).parents[2] / "releases/0.3.0"


def train(name, options="", algorithm="ape", game=DOORS, steps=128):
    options = f"{small(algorithm)} --set log.every=64 --steps {steps} {options}"
    return commands.rbi(f"train {algorithm} {name} {game} --serial {options}")


def resume(name, options=""):
    return commands.rbi(f"resume {name} --serial --steps 256 {options}")


def last(name, metric_name):
    return rbi.Run(name).metrics().query("name == @metric_name")["value"].iloc[-1]


def files(folder):
    return {
        one: (one.read_bytes(), one.stat().st_mtime_ns)
        for one in folder.rglob("*")
        if one.is_file()
    }


@pytest.fixture
def data(tmp_path):
    return doors_data(tmp_path / "data", [[2]] * 100)


@pytest.mark.parametrize("share, updates", [(0, (128 - 28) * 2 // 16), (0.5, 0)])
def test_data_counts_as_no_step_and_without_a_share_towards_the_warm_up(data, share, updates):
    assert train("demo", f"--data {data} --set data.share={share}") == 0
    moment = Checkpoints(runs()[0]).newest_manifest().moment
    assert (moment.step, moment.updates) == (128, updates)
    assert last("demo", "replay/steps") == (128 if share else 228)
    assert last("demo", "data/steps") == 100
    assert len(rbi.Run("demo").episodes()) == 128


def test_only_data_without_a_share_is_pushed_out(data, capsys):
    for name, share in ("dropped", 0), ("kept", 0.25):
        options = f"--data {data} --set data.share={share} --set replay.capacity=180"
        assert train(name, f"{options} --set actors.chunk_steps=4", steps=192) == 0
        assert last(name, "data/steps") == (100 if share else 0)
        assert ("do not fit" in capsys.readouterr().err) == (not share)


def test_rbi_clones_the_datas_actions(data):
    options = "--set data.share=0.9 --set replay.warmup=0 --set optimiser.lr=0.02"
    # Pinning pi to beta leaves the data as the only thing that can move beta.
    pinned = "--set rbi.c_min=1 --set rbi.c_max=1 --set rbi.c_greedy=0 --set replay_ratio=8"
    assert train("demo", f"--data {data} {options} {pinned}", "rbi") == 0
    assert last("demo", "policy/beta_entropy") < np.log(3) / 2  # Half that of a uniform policy.
    assert rbi.load_policy("demo", mode="behavioural", seed=0).act([1.0]) == 2


def test_the_normaliser_sees_the_chosen_episodes_once(data):
    options = f"--data {data} --set data.episodes=7 --set network.normalise=warmup"
    assert train("demo", f"{options} --max-minutes 0") == 0
    weights = Checkpoints(runs()[0]).weights("last").arrays
    found = {name.rpartition(".")[2]: v.item() for name, v in weights.items() if "moments" in name}
    assert found == {"count": 14, "mean": 1, "variance": 0}


@pytest.mark.slow
@pytest.mark.parametrize(
    "source, algorithm, game",
    [
        ("dqn", "rbi_rnn", "CartPole-v1"),
        ("rbi_rnn", "r2d2", f"{ENVS}:Masked"),
        ("td3", "sac", "Pendulum-v1"),
    ],
)
def test_another_algorithms_replay_is_trained_on_and_left_as_it_is(source, algorithm, game):
    options = "--set network.convolutions=[[4,3,2]] --set actors.chunk_steps=16"
    assert train("source", options, source, game) == 0
    before = files(path := rbi.Run("source").path)
    for name, share in ("started", 0), ("shared", 0.5):
        given = f"{options} --data {path} --set data.share={share}"
        assert train(name, given, algorithm, game, steps=256) == 0
        assert last(name, "data/steps") == 128
        assert np.isfinite(last(name, "loss/q"))
    assert files(path) == before


def test_a_replay_of_release_0_3_gives_its_env_settings(tmp_path):
    source = rbi.Run(shutil.copytree(RELEASE / "sac", tmp_path / "sac"))
    config = {"replay.warmup": 96, "batch": 16, "network.hidden": [8], "eval.episodes": 1}
    run = rbi.train("td3", "Pendulum-v1", config, steps=16, serial=True, data=source)
    assert (run.config["env.version"], last(run.path, "data/steps")) == (1, 96)
    assert np.isfinite(last(run.path, "loss/q"))


@pytest.mark.parametrize("share", [0, 0.5])
def test_a_resume_neither_needs_the_data_nor_adds_it_again(data, share):
    assert train("demo", f"--data {data} --set data.share={share}") == 0
    shutil.rmtree(data)
    assert resume("demo") == 0
    assert metric(runs()[0], "data/steps").tolist() == [100] * 4
    assert last("demo", "replay/steps") == (256 if share else 356)


@pytest.mark.parametrize("share", [0, 0.5])
def test_without_saved_replay_a_resume_reads_the_data_again(data, share, capsys):
    options = f"--data {data} --set data.share={share} --set checkpoint.replay=false"
    assert (train("demo", options), resume("demo")) == (0, 0)
    assert (last("demo", "data/steps"), last("demo", "replay/steps")) == (
        100,
        128 if share else 228,
    )
    shutil.rmtree(data)
    assert resume("demo", "--steps 320") == (1 if share else 0)
    assert "can't be read again" in capsys.readouterr().err


def test_a_resume_takes_a_source_that_has_trained_on_but_no_other_data(data, capsys):
    assert train("source") == 0
    assert train("demo", f"--data {rbi.Run('source').path} --set data.share=0.5") == 0
    assert (resume("source"), resume("demo"), last("demo", "data/steps")) == (0, 0, 128)
    assert resume("demo", f"--data {data}") == 2
    assert "is not the data that this run began with" in capsys.readouterr().err
    assert resume("source", f"--data {data}") == 2
    assert "--data is for a new run" in capsys.readouterr().err


@pytest.mark.parametrize("share", [0, 0.25])
def test_after_a_resume_the_next_updates_are_those_of_an_unstopped_learner(share):
    values = {"batch": 8, "replay_ratio": 2.0, "replay.warmup": 45, "replay.capacity": 250}
    bench = Bench("ape", values | {"replay.lookahead": 3, "env.stack": 2}, images=True)
    given = list(bench.chunks(2))
    chunks = list(converted([Part(c.segments, c) for c in given], given[0].specs, bench.actions))
    parts = bench.config, bench.algorithm, bench.hardware, ReplayData(chunks.__iter__, share)
    learner = Learner(*parts)
    learner.add_data()
    for chunk in bench.chunks(3):
        learner.add_chunk(chunk)
    for _ in range(10):
        learner.step()
    state = learner.state()
    unstopped, twin = [learner.step() for _ in range(10)], Learner(*parts)
    twin.restore(unpack(state), [(one.number, Chunk(one.data)) for one in learner.source.chunks])
    assert [twin.step() for _ in range(10)] == unstopped
    torch.testing.assert_close(
        twin.trainer.state_dict(), learner.trainer.state_dict(), rtol=0, atol=0
    )
    learner.close(), twin.close()


def test_another_users_run_needs_permission_for_its_code(tmp_path, monkeypatch, capsys):
    assert train("source", f"--set env.wrappers=['\"{ENVS}:Scaled\"']", game="CartPole-v1") == 0
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    options = f"--data {rbi.Run('source').path}"
    assert train("demo", options, game="CartPole-v1") == 2
    assert "--allow-import" in capsys.readouterr().err
    assert train("demo", f"{options} --allow-import", game="CartPole-v1") == 0
    assert rbi.Run("demo").config["env.wrappers"] == [{"name": f"{ENVS}:Scaled"}]


@pytest.mark.parametrize(
    "algorithm, options, message",
    [
        ("ppo", "--data {data}", "ppo has no replay buffer"),
        ("gail", "--data {data} --set data.share=0.5", "Leave out data.share"),
        ("ape", "--set data.share=0.5", "Give --data"),
        ("ape", "--data {data} --set data.share=0.01", "takes 0 of a batch of 16"),
        ("ape", "--data {data} --set data.episodes=101", "has 100 episodes"),
        ("ape", "--data {data} --set env.frame_skip=2", "env.frame_skip = 1"),
        ("ape", "--data {data}/none", "is no data set"),
    ],
)
def test_wrong_input_is_refused_before_a_run_is_made(data, algorithm, options, message, capsys):
    assert train("demo", options.format(data=data), algorithm) == 2
    assert (message in capsys.readouterr().err, runs()) == (True, [])


def test_a_run_that_can_not_give_its_replay_is_refused(capsys):
    assert (train("on", algorithm="ppo"), train("off")) == (0, 0)
    off, on = runs()
    for run, options, game, message in [
        (on, "", DOORS, "has saved no replay buffer"),
        (off, "", "CartPole-v1", "not of CartPole-v1"),
        (off, "--set data.episodes=1", DOORS, "Leave out data.episodes"),
    ]:
        assert train("demo", f"--data {run.path} {options}", game=game) == 2
        assert message in capsys.readouterr().err
    with off.lock():
        assert train("demo", f"--data {off.path}") == 2
    assert "is training" in capsys.readouterr().err
    assert len(runs()) == 2

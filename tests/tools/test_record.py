"""`rbi record`: what its data sets hold, and what it refuses."""

import hashlib
import signal

import gymnasium as gym
import numpy as np
import pytest

from rbi.runs.data_sets import DataSet
from tests.support.commands import rbi, runs, train, wait_until
from tests.support.data import DOORS, TINY


def read_episodes(path):
    for chunks in DataSet(path).episodes():
        yield {name: np.concatenate([chunk[name] for chunk in chunks]) for name in chunks[0]}


def test_a_mix_holds_true_whole_episodes_in_equal_shares(tmp_path, capsys):
    assert train("--set eval.every=300 --set checkpoint.snapshots=2", "r2d2") == 0
    assert train("--set eval.every=300 --set checkpoint.snapshots=2", "ppo") == 0
    command = f"record r2d2 ppo --checkpoint all --episodes 70 --out {tmp_path}"
    assert (rbi(f"{command}/a"), rbi(f"{command}/b"), rbi(f"{command}/c --seed 1")) == (0, 0, 0)
    a, b, c = (DataSet(tmp_path / name).contents for name in "abc")
    assert a.id == b.id != c.id
    assert np.bincount([entry.source for entry in a.episodes]).tolist() == [18, 18, 17, 17]

    env = gym.make("CartPole-v1").unwrapped
    for entry, rows in zip(a.episodes, read_episodes(tmp_path / "a"), strict=True):
        env.reset()
        assert entry.length == entry.score == len(rows["action"]) - 1
        for t in range(1, entry.length + 1):
            env.state = rows["observation"][t - 1]
            next_observation, _, terminated, *_ = env.step(int(rows["action"][t]))
            np.testing.assert_allclose(rows["observation"][t], next_observation, atol=1e-5)
        assert terminated
        assert rows["terminated"].tolist() == [False] * entry.length + [True]

    assert rbi(f"{command}/a") == 2
    assert "is not empty" in capsys.readouterr().err
    assert DataSet(tmp_path / "a").contents == a


def test_random_actions_follow_the_actors_range_of_epsilons(tmp_path):
    plain = "--set exploration.decay_steps=0 --set exploration.longest_repeat=1"
    assert train(f"{plain} --set optimiser.lr=0.02", game=DOORS) == 0
    assert rbi(f"record demo --episodes 3000 --out {tmp_path}/data") == 0
    scores = np.array([entry.score for entry in DataSet(tmp_path / "data").contents.episodes])
    mean_epsilon = (0.4 - 0.4**8) / (7 * np.log(1 / 0.4))
    assert (scores < 2).mean() == pytest.approx(mean_epsilon * 2 / 3, abs=0.012)


def test_runs_of_different_environments_are_not_mixed(tmp_path, capsys):
    assert (train(steps=50), train("--set env.kwargs.max_episode_steps=5", steps=50)) == (0, 0)
    command = f"record exp_0000 exp_0001 --out {tmp_path}/data --episodes"
    for more, message in (
        ("2", "differ in env.kwargs"),
        ("1", "2 or more"),
        ("2 --set batch=1", "no bearing"),
    ):
        assert rbi(f"{command} {more}") == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "data").exists()
    assert rbi(f"{command} 2 --set env.kwargs.max_episode_steps=3") == 0
    assert [rows["terminated"].tolist() for rows in read_episodes(tmp_path / "data")] == [
        [False] * 4
    ] * 2


def test_a_signal_keeps_the_finished_rounds(shell, tmp_path):
    assert train(steps=50) == 0
    program = "import rbi.runs.data_set_writer as d, rbi.cli.main as m; d._FILE_BYTES=1; m.main()"
    command = shell.python("-c", program, "record", "demo", "--episodes=1000000", "--out=data")
    wait_until((tmp_path / "data/000001.chunks").exists)
    command.send_signal(signal.SIGINT)
    assert command.finish() == 3
    count = len(list(read_episodes(tmp_path / "data")))
    assert (count > 0, count % 16) == (True, 0)


@pytest.mark.parametrize("written", [".unfinished-writer-lease", "000020.chunks"])
def test_the_same_command_goes_on_after_a_kill(written, shell, tmp_path, capsys):
    assert train(steps=50) == 0
    command = f"record demo demo --episodes=1500 --out={tmp_path}/data"
    size = 1 if written.endswith(".chunks") else 2**30
    program = f"import rbi.runs.data_set_writer as d, rbi.cli.main as m; d._FILE_BYTES={size}"
    first = shell.python("-c", f"{program}; m.main()", *command.split())
    wait_until((tmp_path / "data" / written).exists)
    first.suspend()
    assert rbi(command) == 2
    assert "Another command is writing" in capsys.readouterr().err
    first.kill()
    first.wait()
    kept = list(read_episodes(tmp_path / "data")) if size == 1 else []
    if kept:
        assert rbi(f"{command} --seed 1") == 2
    assert rbi(command) == 0
    data, episodes = DataSet(tmp_path / "data"), list(read_episodes(tmp_path / "data"))
    assert np.bincount([entry.source for entry in data.contents.episodes]).tolist() == [750, 750]
    np.testing.assert_equal(episodes[: len(kept)], kept)
    assert len({rows["observation"][0].tobytes() for rows in episodes}) == 1500
    assert len({chunks[0].source for chunks in data.episodes()}) == 1500
    files = {entry.file for entry in data.contents.episodes}
    assert {path.name for path in data.path.iterdir()} == {"dataset.json", *files}
    stored = b"".join((data.path / name).read_bytes() for name in sorted(files))
    assert data.contents.id == hashlib.sha256(stored).hexdigest()[:16]


def test_only_what_a_killed_writer_left_is_replaced(tmp_path):
    assert train(steps=50) == 0
    command = f"record demo --episodes 2 --out {tmp_path}/data"
    (tmp_path / "data").mkdir()
    (tmp_path / "data/000000.chunks").write_text("mine")
    assert rbi(command) == 2
    assert [path.read_text() for path in (tmp_path / "data").iterdir()] == ["mine"]
    (tmp_path / "data/dataset.json").touch()  # As release 0.3.0 left it.
    assert rbi(command) == 0


@pytest.mark.slow
@pytest.mark.parametrize(
    "game, shape", [("breakout", (84, 84)), ("MinAtar/Space-Invaders", (10, 10, 6))]
)
def test_frames_go_from_a_run_to_an_offline_run(game, shape, tmp_path):
    limits = "--set env.max_frames=80 --set eval.max_frames=20 --set env.sticky_actions=0.25"
    assert train(f"{limits} --set eval.episodes=1 --n-envs 1", game=game, steps=150) == 0
    assert rbi(f"record demo --episodes 2 --out {tmp_path}/data") == 0
    assert next(read_episodes(tmp_path / "data"))["observation"].shape[1:] == shape
    options = f"{TINY} --serial --steps 128 --set eval.max_frames=20 --set random_shift=1"
    options += " --set eval.episodes=1"
    assert rbi(f"offline fitted {tmp_path}/data {options}") == 0
    assert runs()[-1].record().latest.config["env.sticky_actions"] == 0.25
    assert rbi(f"play fitted --video {tmp_path}/a.gif --max-frames 8") == 0

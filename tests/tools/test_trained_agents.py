"""Exporting, loading, evaluating and starting from saved weights."""

import json

import gymnasium
import numpy as np
import pytest

import rbi
from rbi.runs.checkpoints import Checkpoints
from rbi.runtime.common.seeds import env_seeds, generator
from rbi.runtime.evaluation.evaluator import Evaluator
from rbi.runtime.launch.saved_agent import SavedAgent
from tests.support import commands
from tests.support.commands import ENVS, runs, small


def train(algorithm, game="CartPole-v1", options=""):
    command = f"train {algorithm} demo {game} {small(algorithm)} --serial --steps 512 {options}"
    return commands.rbi(command)


def play(policy, seed):
    env, score, reward, done = policy.make_env(), 0, 0, False
    observation, info = env.reset(seed=seed)
    policy.reset()
    while not done:
        action = policy.act(observation, reward, info.get("action_mask"))
        observation, reward, terminated, truncated, info = env.step(action)
        score, done = score + reward, terminated or truncated
    return score


@pytest.mark.parametrize(
    "algorithm, game, options",
    [
        ("r2d2", "CartPole-v1", "--set env.stack=2 --set exploration.eval_epsilon=0"),
        ("ppo", "Pendulum-v1", "--set network.lstm=8 --set network.output_gain=1"),
    ],
)
def test_an_exported_policy_plays_as_it_was_evaluated(algorithm, game, options, tmp_path):
    train(algorithm, game, options)
    assert commands.rbi(f"export demo --out '{tmp_path}/my agent'") == 0
    saved = SavedAgent.of_run(runs()[0], "last")
    evaluator = Evaluator(saved.config, saved.weights, "greedy", seed_key=1)
    while evaluator.step():
        pass
    seeds = env_seeds(generator(0, "evaluation", 1), 4)[:2].tolist()

    policy = rbi.load_policy(tmp_path / "my agent")

    expected = [episode.score for episode in evaluator.episodes]
    assert [play(policy, seed) for seed in seeds] == pytest.approx(expected, rel=1e-4)


def test_a_loaded_policy_obeys_the_action_mask():
    train("rbi", f"{ENVS}:Masked", "--set 'network.convolutions=[[4,4,4]]'")
    policy = rbi.load_policy("demo", mode="behavioural", seed=0)
    assert [play(policy, seed) for seed in range(5)] == [6] * 5
    with pytest.raises(rbi.RbiError, match="action_mask="):
        policy.act(policy.make_env().reset()[0])


def test_an_atari_policy_takes_its_own_frames_and_gymnasiums():
    train("ape", "pong", "--steps 1 --n-envs 1 --set eval.max_frames=4")
    policy = rbi.load_policy("demo")
    for env in (policy.make_env(), gymnasium.make("ALE/Pong-v5")):
        observation, _ = env.reset(seed=0)
        assert env.action_space.contains(policy.act(observation))


def test_periodic_snapshots_stay_and_can_be_scored(capsys):
    train("ape", options="--set eval.every=64 --set checkpoint.snapshots=2")
    assert commands.rbi("eval demo --checkpoint 256 --episodes 5 --n-envs 2 --seed 3") == 0
    report = json.loads((runs()[0].path / "eval.json").read_text())
    assert (report["step"], report["seed"], len(report["scores"])) == (256, 3, 5)
    assert report["mean"] == np.mean(report["scores"])
    assert commands.rbi("eval demo --checkpoint 64") == 2
    assert "Choose from last, best, 256, 512" in capsys.readouterr().err


def test_a_new_run_starts_from_another_ones_weights(tmp_path, capsys):
    no_statistics = "--set network.normalise=never --set value.scale=none"
    train("ape", options=f"--set network.head_hidden=[5] {no_statistics}")
    assert commands.rbi(f"export demo --out {tmp_path}/agent") == 0
    assert train("ape", options=f"--init-from {tmp_path}/agent --steps 1 --seed 9") == 0
    source, started = (Checkpoints(run).weights("last").arrays for run in runs())
    np.testing.assert_equal(started, source)
    for file in [*runs()[1].checkpoints.iterdir(), *runs()[1].logs.iterdir()]:
        file.unlink()  # As if it had been killed at its very start.
    assert commands.rbi("resume exp_0001 --serial") == 0
    np.testing.assert_equal(Checkpoints(runs()[1]).weights("last").arrays, source)
    (tmp_path / "notes").write_text("no weights")
    for name, message in (("agent --set network.hidden=[7]", "do not fit"), ("notes", "damaged")):
        assert train("ape", options=f"--init-from {tmp_path}/{name}") == 2
        assert message in capsys.readouterr().err
    assert len(runs()) == 2


def test_wandb_gets_the_metrics_offline(shell, monkeypatch, tmp_path):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    for name in ("CACHE", "CONFIG", "DATA"):
        monkeypatch.setenv(f"WANDB_{name}_DIR", str(tmp_path))
    run = shell.rbi(f"train ape demo CartPole-v1 {small('ape')} --serial --steps 300 --wandb")
    assert run.finish() == 0
    (log,) = runs()[0].path.glob("wandb/offline-run-*/*.wandb")
    assert all(name in log.read_bytes() for name in (b"loss/q", b"evaluation/greedy_mean"))
    assert shell.rbi("resume demo --serial --steps 400").finish() == 0
    # Each file is named for its W&B id, and syncing one id twice may keep only the last launch.
    assert len({log.name for log in runs()[0].path.glob("wandb/offline-run-*/*.wandb")}) == 2

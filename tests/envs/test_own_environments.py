"""A user's own environment, with every algorithm."""

import numpy as np
import pytest

import rbi
from rbi.envs.games import make_envs, probe_spaces
from rbi.envs.settings import EnvSettings
from rbi.interfaces import Progress
from rbi.runtime.common.weights import to_tensors
from tests.support import commands
from tests.support.building import FLOAT32, batch_of, config_of
from tests.support.commands import ENVS, KINDS, runs, small

TINY = "--set 'network.convolutions=[[4,4,4]]' --serial --steps 500"


def train(algorithm, game, options=""):
    return commands.rbi(f"train {algorithm} demo {game} {small(algorithm)} {TINY} {options}")


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, options",
    [
        ("ape", "--set env.kwargs.offer=info"),
        ("rbi", "--set env.kwargs.offer=key --set rbi.beta_floor=0.5"),
        ("r2d2", "--set env.kwargs.offer=method"),
        ("rbi_rnn", "--set env.kwargs.offer=info --set exploration.random_updates=3"),
        ("ppo", "--set env.kwargs.offer=key"),
        ("ppo", "--set env.kwargs.parts=[3,4] --set network.lstm=8"),
    ],
)
def test_a_masked_action_is_never_taken(algorithm, options):
    assert train(algorithm, f"{ENVS}:Masked", f"{options} --set 'env.info_keys=[\"moves\"]'") == 0
    run = rbi.Run(runs()[0].path)
    assert set(run.episodes()["info_moves"]) == set(run.evaluations()["info_moves"]) == {6}
    assert run.metrics().query("name == 'loss/total'")["value"].abs().max() < 1e3


def test_without_its_mask_that_environment_does_raise():
    with pytest.raises(AssertionError, match="a masked action"):
        train("ape", f"{ENVS}:Masked", "--set env.action_mask=false")


@pytest.mark.parametrize("algorithm", ["ape", "rbi"])
def test_a_masked_actions_value_never_enters_a_td_target(algorithm):
    values = {"n_step": 1, "discount": 1, "network.convolutions": [[4, 4, 4]]}
    values |= {"network.output_gain": 1e-9, "average_over": 1}
    config = config_of(algorithm, values, f"{ENVS}:Masked")
    envs = make_envs(config.game, 1, config.run.env)
    trainer = config.build(envs.spaces).trainer(FLOAT32)
    trainer.weights()["heads.q.advantage.output.bias"][:] = to_tensors(
        {"q": np.array([0, 1, 99, -50, -50])}
    )["q"]
    obs = envs.reset(np.array([0])) | {"action_mask": np.array([[True, True, False, False, False]])}
    batch = {name: np.stack([np.stack([v] * 4, -1)] * 2) for name, v in obs.items()}
    zeros = np.zeros((2, 1), np.float32)
    batch |= {"reward": zeros, "action": zeros.astype(int), "weight": np.ones(1, np.float32)}
    batch |= {"terminated": zeros > 0, "life_lost": zeros > 0, "valid": zeros == 0}
    batch |= {"pi": np.tile(np.eye(5, dtype=np.float32)[0], (2, 1, 1))}

    update = trainer.update(batch_of(batch), Progress())

    # RBI's pi gives action 1 all but 0.1 * 0.5 of the rerouted 0.9.
    assert update.priorities.item() == pytest.approx(1 if algorithm == "ape" else 0.955, abs=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", KINDS)
def test_arguments_wrappers_and_another_environment_for_evaluation(algorithm, tmp_path):
    (tmp_path / "c.toml").write_text(
        f"[env]\nwrappers = ['{ENVS}:Scaled', {{name = '{ENVS}:Scaled', factor = 10}}]\n"
        f"[env.kwargs]\nlength = 2\n[eval]\nenv = '{ENVS}:Countdown'"
    )
    assert train(algorithm, f"{ENVS}:countdown", f"--config {tmp_path}/c.toml") == 0
    assert commands.rbi("resume demo --serial --steps 700") == 0
    run = rbi.Run("demo")
    assert (set(run.episodes()["score"]), run.score, run.steps) == ({2 * 3 * 20}, 5 * 3 * 20, 700)


@pytest.mark.parametrize(
    "game, options, message",
    [
        (f"{ENVS}:countdown", "--set env.kwargs.size=3", "It takes length"),
        (f"{ENVS}:Countdown", "--set env.kwargs.size=3", "It takes no arguments"),
        ("CartPole-v1", "--set env.kwargs.size=3", "env.kwargs does not fit CartPole-v1"),
        ("CartPole-v1", "--set 'env.wrappers=[\"Clip\"]'", "module:name"),
        ("CartPole-v1", "--set 'env.wrappers=[\"gymnasium.wrappers:TimeLimit\"]'", "missing"),
        ("CartPole-v1", "--set eval.env=Acrobot-v1", "same spaces"),
        ("pong", "--set env.kwargs.mode=1", "do not apply to Atari"),
        (f"{ENVS}:Masked", "--set env.kwargs.parts=[32,33]", "have more. Use ppo, reinforce"),
    ],
)
def test_a_setting_that_does_not_fit_the_environment_is_explained(game, options, message, capsys):
    assert train("ape", game, options) == 2
    assert message in capsys.readouterr().err
    assert not runs()


def test_an_info_key_that_never_comes_gets_a_warning(capsys):
    assert train("ape", "CartPole-v1", "--set 'env.info_keys=[\"sucess\"]'") == 0
    assert capsys.readouterr().err.count("without info['sucess']") == 1


def test_atari_offers_its_full_action_set():
    assert probe_spaces("pong", EnvSettings(full_action_space=True)).actions.size == 18

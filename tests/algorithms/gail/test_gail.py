import numpy as np
import pytest
import torch
from scipy.special import expit
from scipy.stats import bernoulli

import rbi
from rbi.algorithms.gail.discriminator import discriminator_loss, imitation_reward
from rbi.runs.checkpoints import Checkpoints
from tests.support import commands
from tests.support.commands import ENVS, runs, train
from tests.support.data import DOORS, doors_data


def test_the_discriminators_loss_is_the_published_one():
    expert, agent = np.array([2.0, -0.5, 0.1]), np.array([-1.0, 0.3, 3.0])
    doubt = bernoulli(expit(np.concatenate([expert, agent]))).entropy().mean()
    expected = -np.log(expit(expert)).mean() - np.log(1 - expit(agent)).mean() - 0.3 * doubt
    found = discriminator_loss(torch.tensor(expert), torch.tensor(agent), 0.3)
    assert found.item() == pytest.approx(expected)


def test_an_ending_earns_what_an_endless_absorbing_state_would():
    log_odds, ends = torch.tensor([0.5, 0.5]), torch.tensor([False, True])
    step, absorbed = (-0.1 * np.log(1 - expit(odds)) for odds in (0.5, -1.0))
    rest = sum(0.9**k * absorbed for k in range(1, 500))
    found = imitation_reward(log_odds, ends, torch.tensor(-1.0), 0.9)
    assert found.tolist() == pytest.approx([step, step + rest])
    assert imitation_reward(log_odds, ends, None, 0.9).tolist() == pytest.approx([step, step])


@pytest.mark.slow
@pytest.mark.parametrize("door", [0, 1])
def test_it_copies_the_data_and_not_what_pays(door, tmp_path):
    data = doors_data(tmp_path / "data", [[door]] * 20)
    assert train(f"--data {data} --set optimiser.lr=0.01", "gail", DOORS, 2048) == 0
    assert rbi.Run("demo").episodes()["score"].tail(200).mean() == pytest.approx(door, abs=0.2)
    assert rbi.Run("demo").score == door


@pytest.mark.slow
@pytest.mark.parametrize("lstm", [0, 4])
def test_the_games_reward_leaves_no_trace_in_the_weights(lstm, tmp_path):
    game = f"{ENVS}:Countdown"
    assert train(f"--run-dir {tmp_path}/source", game=game, steps=10) == 0
    assert commands.rbi(f"record {tmp_path}/source --episodes 5 --out {tmp_path}/data") == 0
    for factor in (1, -7):
        (tmp_path / "c.toml").write_text(
            f"network.lstm = {lstm}\nenv.wrappers = [{{name = '{ENVS}:Scaled', factor = {factor}}}]"
        )
        assert train(f"--data {tmp_path}/data --config {tmp_path}/c.toml", "gail", game) == 0
    first, second = (Checkpoints(run).weights("last") for run in runs())
    assert first.values["updates"] > 2
    np.testing.assert_equal(first.arrays, second.arrays)
    assert [rbi.Run(run.path).score for run in runs()] == [15, -105]


def test_it_needs_a_data_set_of_its_game(tmp_path, capsys):
    data = doors_data(tmp_path / "data", [[0]])
    for options, message in (("", "with --data"), (f"--data {data}", "not of CartPole-v1")):
        assert train(options, "gail") == 2
        assert message in capsys.readouterr().err
    assert commands.rbi(f"train dqn demo CartPole-v1 --data {data}") == 2
    assert "--data" in capsys.readouterr().err
    assert not runs()

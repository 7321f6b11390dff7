"""An environment trains as it is, or the user is told what is wrong."""

import random

import numpy as np
import pytest
import torch

import rbi
from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from tests.support import commands, flawed
from tests.support.building import config_of
from tests.support.commands import CHECKOUT, runs

FLAWED = flawed.__file__


def train(name, options="", steps=128):
    return commands.train(options, "ppo", f"{FLAWED}:{name}", steps)


@pytest.mark.parametrize(
    "name, message, at_start",
    [
        ("FractionsAsBytes", "of type float64, with values such as 0.1, but its obs", True),
        ("BytesAsFractions", "with values from 200 to 200", True),
        ("MissingKey", "gave no observation/a", True),
        ("WrongShape", "of shape (3,), but its observation_space says Box(0.0, 5.0, (2,)", True),
        ("NoObservation", "an observation of None", True),
        ("NoResetInfo", "the interface of the old Gym", True),
        ("ChoiceBelowRange", "the value -1, but its observation_space says Discrete(3)", False),
        ("FourResults", "4 values. That is the interface of the old Gym. Port it", False),
        ("NoStepInfo", "the info None", False),
        ("RewardForFlag", "terminated is 0.5", False),
        ("TwoRewards", "reward is array([1., 1.])", False),
        ("NoReward", "reward is None", False),
    ],
)
def test_what_would_be_misread_is_refused(name, message, at_start, capsys):
    assert train(name) == (2 if at_start else 1)
    error = capsys.readouterr().err
    assert message in error
    assert "Traceback" not in error
    assert bool(runs()) != at_start


@pytest.mark.parametrize("name", ["RewardInAnArray", "Straying", "TwelveChannelsFirst", "Symbols"])
def test_what_is_harmless_trains_without_a_warning(name, capsys):
    assert train(name) == 0
    assert rbi.Run("demo").score == 5
    assert "Warning" not in capsys.readouterr().err


def test_a_part_that_no_network_can_read_is_left_out_with_one_notice(capsys):
    assert train("SpaceOfItsOwn") == 0
    assert capsys.readouterr().err.count("observation/order is left out") == 1
    assert rbi.load_policy("demo").act({"place": 1, "order": "stop"}) in (0, 1)


def test_an_array_that_the_environments_reuse_is_copied_in_time():
    envs = make_envs(f"{FLAWED}:OneBuffer", 3, EnvSettings())
    envs.reset(np.arange(3))
    steps = [envs.step(np.zeros(3, int)) for _ in range(5)]
    assert steps[-1].final_observation["observation"][:, 0].tolist() == [5] * 3
    assert steps[-1].observation["observation"][:, 0].tolist() == [0] * 3
    assert len({value for step in steps for value in step.observation["observation"][:, 1]}) == 15


def global_states():
    return random.getstate(), np.random.get_state()[1].tolist(), torch.get_rng_state().tolist()


def test_one_seed_gives_one_result_and_the_caller_keeps_its_generators():
    def scores(seed):
        np.random.random(), random.random(), torch.rand(())
        before, config = global_states(), {"eval.episodes": 2, "actors.num_envs": 4}
        run = rbi.train("ape", flawed.GlobalDice, config, steps=128, seed=seed, serial=True)
        assert commands.rbi(f"eval {run.path}") == 0
        assert global_states() == before
        report = (run.path / "eval.json").read_text()
        return run.episodes()["score"].tolist(), run.evaluations()["score"].tolist(), report

    first = scores(1)
    assert first == scores(1)
    assert all(one != other for one, other in zip(first, scores(2), strict=True))


def test_actor_processes_are_seeded_alike_in_two_runs_and_apart_from_each_other(shell):
    options = "--seed 1 --n-actors 2 --n-envs 1 --set eval.workers=0 --set eval.episodes=1"
    for name in ("a", "b"):
        command = shell.rbi(
            f"train ape {name} {FLAWED}:GlobalDice {options} --steps 4000 "
            "--set replay.warmup=4000 --preset quick"
        )
        assert command.finish() == 0
    firsts = [rbi.Run(run.path).episodes().groupby("actor")["score"].first() for run in runs()]
    both = firsts[0].index.intersection(firsts[1].index)
    assert firsts[0][both].tolist() == firsts[1][both].tolist() != []
    assert firsts[0].is_unique


def test_frame_skip_and_max_frames_apply_outside_atari():
    assert train("Sound", "--set env.frame_skip=2") == 0
    assert (
        train("Endless", "--set env.frame_skip=2 --set env.max_frames=7 --set eval.max_frames=4")
        == 0
    )
    skipped, capped = (
        rbi.Run(run.path)
        for run in sorted(runs(), key=lambda run: run.record().identity.game, reverse=True)
    )
    columns = ["score", "length", "frames", "capped"]
    assert skipped.episodes()[columns].drop_duplicates().values.tolist() == [[5, 3, 6, False]]
    assert capped.episodes()[columns].drop_duplicates().values.tolist() == [[8, 4, 8, True]]
    assert (skipped.score, capped.score) == (5, 4)


def test_images_are_resized_and_made_grey_outside_atari():
    config = config_of("ppo", {"env.height": 36, "env.grey": True}, f"{FLAWED}:Colours")
    frame = make_envs(config.game, 1, config.run.env).reset(np.zeros(1, int))["observation"]
    np.testing.assert_array_equal(frame, np.full((1, 36, 40), round(0.299 * 255 + 0.114 * 100)))


@pytest.mark.parametrize(
    "game, key, value",
    [
        ("CartPole-v1", "height", 64),
        ("CartPole-v1", "grey", True),
        ("CartPole-v1", "sticky_actions", 0.25),
        ("minatar/breakout", "noop_max", 3),
        ("pong", "grey", False),
    ],
)
def test_a_setting_that_cannot_take_effect_gets_a_warning(game, key, value, caplog):
    config_of("ppo", {"env.frame_skip": 2, "env.full_action_space": game != "CartPole-v1"}, game)
    assert not caplog.text
    config_of("ppo", {f"env.{key}": value}, game)
    assert f"env.{key} has no effect" in caplog.text


def test_the_atari_keys_that_release_0_3_wrote_stay_without_effect(caplog):
    printed = CHECKOUT / "tests/releases/0.3.0/ppo/config.toml"
    command = f"train ppo demo {FLAWED}:Sound --serial --config {printed}"
    assert commands.rbi(command) == 0
    run = rbi.Run("demo")
    assert (run.config["env.frame_skip"], run.config["env.version"]) == (4, 1)
    assert set(run.episodes()["length"]) == set(run.episodes()["frames"]) == {5}
    assert "no effect" not in caplog.text


def test_a_small_grid_of_symbols_gets_an_encoder_that_fits():
    values = config_of("ppo", {}, f"{FLAWED}:Symbols").values()
    assert values["network.convolutions"] == [[16, 2, 1], [32, 2, 1]]
    assert (values["env.stack"], values["network.pixel_gain"]) == (1, 64)
    assert config_of("rbi", {}, f"{FLAWED}:Colours").values()["env.stack"] == 4


@pytest.mark.parametrize(
    "game, first_layer, grids",
    [
        ("TinyImage", [16, 2, 1], [0]),
        ("Symbols", [16, 3, 1], [1, 2]),
        ("MiddlingImage", [16, 4, 2], [0]),
    ],
)
def test_a_presets_network_for_small_images_is_used_where_it_fits(game, first_layer, grids):
    values = config_of("rbi", {}, f"{FLAWED}:{game}").values()
    assert (values["network.convolutions"][0], values["network.grids"]) == (first_layer, grids)
    assert values["rbi.reanalyse"] == 1
    assert commands.train("", "rbi", f"{FLAWED}:{game}", 128) == 0


@pytest.mark.parametrize(
    "game, message",
    [
        ("MiniGrid-Empty-5x5-v0", "Write minigrid:MiniGrid-Empty-5x5-v0"),
        ("myoElbowPose1D6MRandom-v0", "Run pip install myosuite. Write myosuite:myoElbow"),
        ("minigrid:MiniGrid-DorKey-5x5-v0", "Did you mean MiniGrid-DoorKey-5x5-v0"),
    ],
)
def test_an_unknown_id_gets_its_package_or_the_nearest_ids(game, message, shell):
    command = shell.rbi(f"train ppo demo {game}")
    assert command.finish() == 2
    assert message in command.output


def test_minigrid_trains_with_no_settings(capsys):
    assert commands.train("", "ppo", "minigrid:MiniGrid-Empty-5x5-v0", 128) == 0
    assert "observation/mission is left out" in capsys.readouterr().err


def test_a_package_that_sets_up_logging_does_not_repeat_the_messages(shell):
    command = shell.rbi(f"train ppo demo {FLAWED}:with_root_logger --serial --steps 1")
    assert command.finish() == 0
    assert command.output.count("Finished at") == 1

"""--init-from across algorithms: which parts are loaded, and that they do what they did."""

import re
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import rbi
from rbi.envs.games import probe_spaces
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.packing import Packed
from rbi.runtime.common.weights import to_arrays
from rbi.runtime.launch.initial_weights import load_initial_weights
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.runtime.launch.transfer.layout import Layout
from rbi.runtime.launch.transfer.matching import Matcher
from rbi.runtime.launch.transfer.source import TransferSource
from tests.support import commands
from tests.support.building import FLOAT32, config_of
from tests.support.commands import ENVS, game_for, runs, train
from tests.support.data import DOORS, TINY, doors_data

SMALL = {"network.hidden": [8], "network.head_hidden": [], "network.normalise": "never"}
SMALL |= {"network.shared_torso": False}
SWITCHES = f"{ENVS.with_name('action_envs.py')}:Switches"


def resolved(algorithm, values, game):
    config = config_of(algorithm, values, game or game_for(algorithm))
    spaces = probe_spaces(config.game, config.run.env)
    return SimpleNamespace(config=config, spaces=spaces, algorithm=config.build(spaces))


def transfer(old, new, old_values=(), new_values=(), game=None, new_game=None, encoder=False):
    """Return the source's weights, the new trainer after loading them, and the notes."""
    torch.manual_seed(0)
    before = resolved(old, SMALL | dict(old_values), game)
    weights = to_arrays(before.algorithm.trainer(FLOAT32).weights())
    agent = SavedAgent(before.config, Packed(weights, {}), Path("source"), True, False)
    source = TransferSource(agent, encoder)
    inherited = {one.key: one.value for one in source.inherited_settings(new)}
    after = resolved(new, inherited | dict(new_values), new_game or game)
    initial, trainer = source.weights_for(after), after.algorithm.trainer(FLOAT32)
    load_initial_weights(SimpleNamespace(initial=initial), trainer)
    return weights, trainer, initial.notes


def loaded(*arguments, **options):
    return transfer(*arguments, **options)[2][0].removeprefix("Loaded: ").removesuffix(".")


@pytest.mark.parametrize("old, new", [("ape", "dqn"), ("ppo", "a2c"), ("ensemble", "ensemble")])
def test_the_same_network_is_loaded_whole_and_without_a_note(old, new):
    weights, trainer, notes = transfer(old, new)
    np.testing.assert_equal(to_arrays(trainer.weights()), weights)
    assert notes == ()


def test_the_target_network_and_the_average_start_from_the_loaded_weights():
    plain = {"value.scale": "none", "network.normalise": "never"}  # Statistics have no average.
    weights, trainer, notes = transfer("rbi", "ape", plain, plain | {"average_over": 10})
    assert notes == (
        "Loaded: q head, q encoder.",
        "Not taken from the source: logits head, logits encoder.",
    )
    state = to_arrays(trainer.state_dict())
    for name in trainer.weights():
        copies = [v for key, v in state.items() if key.partition(".")[2] == name]
        np.testing.assert_equal(copies, [weights[name]] * 3)


def test_rbi_takes_a_q_that_was_fitted_offline_in_its_own_units():
    assert loaded("offline", "rbi") == "logits head, q head, logits encoder, q encoder"


C51 = {"value.atoms": 11, "dueling": False}


@pytest.mark.parametrize(
    "arguments, options, parts",
    [
        (("offline", "ppo"), {}, "logits head, logits encoder, value encoder"),
        (("ppo", "rbi"), {}, "logits head, logits encoder, q encoder"),
        (("ape", "rbi"), {}, "q head, logits encoder, q encoder"),
        (("rbi_rnn", "r2d2"), {}, "q LSTM, q head, q encoder"),
        (("rbi_rnn", "r2d2"), {"encoder": True}, "shared encoder"),
        (("r2d2", "ape", {}, {"network.lstm": 0}), {}, "q encoder"),
        (("ape", "ape"), {"encoder": True}, "shared encoder"),
        (("ape", "ape", {}, {"noisy": True}), {}, "part of q head, q encoder"),
        (("rbi", "ape", {}, {"rescale_values": True}), {}, "q encoder"),
        (("rbi", "ape", {"value.scale": "auto"}), {}, "q head, q encoder"),
        (("rbi", "ape", {"value.scale": "none"}, {"value.scale": "auto"}), {}, "q encoder"),
        (("c51", "qr", C51, C51), {}, "q encoder"),
        (("c51", "rainbow", C51, C51 | {"value.max": 7.0}), {}, "q encoder"),
        (("ddpg", "td3"), {}, "gaussian head, gaussian encoder, noise_gain"),
        (("sac", "td3"), {}, "gaussian encoder"),
        (("ppo", "sac"), {"game": "Pendulum-v1"}, "gaussian encoder"),
        # Three switches have 8 combinations, and 6 choices.
        (("rbi", "ppo"), {"game": SWITCHES}, "logits encoder, value encoder"),
    ],
)
def test_a_part_is_loaded_only_if_it_means_the_same(arguments, options, parts):
    assert loaded(*arguments, **options) == parts


def test_a_head_is_loaded_only_with_the_encoder_that_it_was_trained_on():
    weights, trainer, notes = transfer("rbi", "rbi", new_values={"network.shared_torso": True})
    assert notes[0] == "Loaded: logits head, shared encoder."
    first = "torsos.{}.hidden.0.weight"
    np.testing.assert_equal(
        trainer.weights()[first.format("shared")].numpy(), weights[first.format("logits")]
    )
    weights, trainer, notes = transfer(
        "rbi", "rbi", {"network.shared_torso": True}, {"network.shared_torso": False}
    )
    assert notes == ()
    for name, values in to_arrays(trainer.weights()).items():
        np.testing.assert_equal(values, weights[re.sub(r"torsos\.\w+", "torsos.shared", name)])


def test_convolutions_are_loaded_without_the_layers_after_them():
    parts = loaded("dqn", "ppo", {}, {"network.hidden": [9]}, game="minatar/breakout")
    assert parts == "part of logits encoder, part of value encoder"


def test_an_ensemble_gives_an_algorithm_the_member_of_its_name():
    weights, trainer, notes = transfer("ensemble", "td3", {"members": ["ddpg", "td3"]})
    for name, values in to_arrays(trainer.weights()).items():
        np.testing.assert_equal(values, weights[f"td3.{name}"])
    assert notes == ()


@pytest.mark.parametrize(
    "options",
    [
        {"new_game": "Acrobot-v1"},
        {"new_values": {"network.hidden": [9]}},
        {"old_values": {"network.normalise": "running"}, "new_values": SMALL},
    ],
)
def test_weights_that_fit_nowhere_are_refused(options):
    with pytest.raises(rbi.RbiError, match=r"do not fit ppo on .* of ape on CartPole-v1, and hold"):
        transfer("ape", "ppo", **options)


def pairs(old, new, **options):
    return Matcher(
        *(Layout(dict.fromkeys(names, (4,)), {}) for names in (old, new)), **options
    ).pairs()


def test_any_trainers_networks_and_own_modules_are_found_by_their_names():
    torso, head = "torsos.q.parts.0.module.heads.0.weight", "heads.q.output.weight"
    old = [torso, head, "own.rnd.heads.a.weight", "own.other.weight"]
    new = [f"model.{copy}.{name}" for copy in ("online", "slow") for name in (torso, head)]
    new += ["own.rnd.heads.a.weight", "own.new.weight"]
    assert pairs(old, new) == dict(zip(new, [torso, head, torso, head, old[2]], strict=False))
    assert pairs(old, new, encoder_only=True) == {new[0]: torso, new[2]: torso}
    assert pairs(["a.weight", "b.weight"], ["a.weight", "c.weight"]) == {"a.weight": "a.weight"}


def test_logits_over_joint_actions_are_not_taken_for_those_of_the_parts():
    old, new = ["heads.logits.weight", "heads.q.weight"], ["heads.logits.weight"]
    assert pairs(old, new) == {new[0]: old[0]}
    assert pairs(old, new, has_action_parts=True) == {}


def test_the_critics_of_images_get_the_encoder_too():
    old = ["torsos.shared.parts.0.0.weight", "heads.q.weight"]
    new = ["actor.torsos.gaussian.parts.0.0.weight", "critics.encoder.parts.0.0.weight"]
    heads = ["actor.heads.gaussian.weight", "critics.head.weight"]
    assert pairs(old, new + heads, encoder_only=True) == dict.fromkeys(new, old[0])


@pytest.mark.slow
def test_ppo_starts_with_the_cloned_policy(tmp_path, capsys):
    data = doors_data(tmp_path / "data", [[1, 1]] * 20)
    fit = "--serial --steps 3200 --set optimiser.lr=0.05 --set data.validation=0"
    assert commands.rbi(f"offline cloned {data} {TINY} {fit}") == 0
    config = {"eval.episodes": 20, "eval.workers": 0, "batch": 4096}
    run = rbi.train("ppo", DOORS, config, preset="quick", steps=1, serial=True, init_from="cloned")
    assert "Not taken from the source: counts, q head." in capsys.readouterr().out
    policy = rbi.load_policy(run, seed=0)
    policy.reset()
    assert {int(policy.act(np.ones(1, np.float32))) for _ in range(30)} == {1}


@pytest.mark.slow
def test_the_encoder_alone_is_asked_for_after_a_colon(capsys):
    assert train("--set network.head_hidden=[5]", "r2d2", steps=1) == 0
    for value, message in (("r2d2:head", "RUN:encoder"), ("nothing:encoder", "neither a run")):
        assert train(f"--init-from {value}", "ppo") == 2
        assert message in capsys.readouterr().err
    assert train("--init-from r2d2:encoder --seed 1", "ape", steps=1) == 0
    new, old = runs()
    for file in [*new.checkpoints.iterdir(), *new.logs.iterdir()]:
        file.unlink()  # As if it had been killed at its very start.
    assert commands.rbi(f"resume {new.path} --serial") == 0
    assert capsys.readouterr().out.count("Left as newly initialised: q head.") == 2
    config, name = new.record().latest.config, "torsos.shared.hidden.0.weight"
    assert (config["network.lstm"], config["network.head_hidden"] == [5]) == (0, False)
    np.testing.assert_equal(*(Checkpoints(run).weights("last").arrays[name] for run in (new, old)))

import json
from pathlib import Path

import numpy as np
import pytest
import torch
from scipy.special import softmax
from scipy.stats import chisquare

from rbi.algorithms.on_policy.actions import CategoricalPolicy
from rbi.interfaces import ActionSpec
from rbi.ops.returns import advantages
from rbi.ops.surrogates import value_loss
from rbi.runs.packing import unpack
from tests.support.building import Bench

SB3 = json.loads(Path(__file__).with_name("sb3_ppo.json").read_text())
KINDS = [ActionSpec(4), ActionSpec(5, "MultiDiscrete", (2, 3)), ActionSpec(2, "Box")]


@pytest.mark.parametrize(
    "game, actions", [("CartPole-v1", ActionSpec(2)), ("Pendulum-v1", ActionSpec(1, "Box"))]
)
def test_loss_and_advantages_match_stable_baselines3(game, actions):
    recorded = {name: torch.tensor(values) for name, values in SB3[game].items()}
    batch = {name: values[:, None] for name, values in recorded.items() if values.ndim}
    valid = torch.ones(48, 1, dtype=torch.bool)
    # Its value loss has no factor of a half, and a weight of 0.5.
    trainer = Bench(
        "ppo", {"value_weight": 1, "entropy_weight": 0.02}, actions=actions
    ).learner.trainer

    found = advantages(batch["reward"], batch["ends"], valid, batch["old_value"], 0.99, 0.95)
    loss, metrics = trainer.loss(batch, batch | {"valid": valid, "value": batch["old_value"][:-1]})

    torch.testing.assert_close(found, (batch["advantage"], batch["target"]), rtol=1e-4, atol=1e-4)
    torch.testing.assert_close(loss, recorded["loss"])
    assert 0.1 < metrics["policy/clipped"] == pytest.approx(recorded["clip_fraction"].item())


def test_a_clipped_value_gains_nothing_by_moving_further():
    value, old, target = torch.tensor([0.9, 0.1, -1.0]), torch.zeros(3), torch.ones(3)
    assert value_loss(value, old, target, 0.2).tolist() == pytest.approx([0.32, 0.405, 2.0])


def test_each_part_of_an_action_is_drawn_by_its_own_softmax():
    logits = np.array([0.5, -0.5, 1.0, 0.0, -1.0])
    outputs, choices = {"logits": torch.tensor(logits).expand(6000, 5)}, CategoricalPolicy(KINDS[1])
    action = choices.choose(outputs, np.random.default_rng(0))
    chance = np.outer(softmax(logits[:2]), softmax(logits[2:])).ravel()
    joint = (3 * action[:, 0] + action[:, 1]).numpy()
    assert chisquare(np.bincount(joint), 6000 * chance).pvalue > 0.01
    np.testing.assert_allclose(choices.judge(outputs, action)[0].exp(), chance[joint])


@pytest.mark.parametrize("actions", KINDS)
@pytest.mark.parametrize("lstm", [0, 32])
def test_with_frozen_weights_the_learner_finds_the_actors_log_probabilities(actions, lstm):
    values = {"batch": 60, "epochs": 1, "optimiser.lr": 1e-30, "env.stack": 3}
    values |= {"network.lstm": lstm, "network.normalise": "never", "network.output_gain": 3}
    bench = Bench("ppo", values | {"max_policy_lag": 9}, images=True, actions=actions)
    for chunk in bench.chunks(30, steps=2):
        bench.learner.add_chunk(chunk)
        if bench.learner.source.can_train:
            assert bench.learner.step()["policy/kl"] < 1e-10
    assert bench.learner.updates == 3


def test_the_normalisers_hold_the_moments_of_all_steps_and_are_saved():
    bench = Bench("ppo", {"batch": 30, "max_policy_lag": 9, "discount": 0.5})
    for chunk in bench.chunks(8):
        bench.learner.add_chunk(chunk)
        bench.learner.step()
    steps = [(story, t) for story, t in bench.envs.places.values() if t < len(story.rewards)]
    returns = [np.polyval(story.rewards[: t + 1], 0.5) for story, t in steps]
    weights = unpack(bench.learner.weights()).arrays
    assert weights["returns.variance"] == pytest.approx(np.var(returns), rel=1e-4)
    labels = [story.labels[t] for story, t in steps]
    assert weights["network.inputs.0.moments.mean"] == pytest.approx(np.mean(labels), rel=0.05)


@pytest.mark.parametrize("lstm", [0, 8])
def test_after_a_resume_the_next_update_is_that_of_an_unstopped_learner(lstm):
    bench = Bench("ppo", {"batch": 30, "max_policy_lag": 9, "network.lstm": lstm, "v_trace": True})
    bench.learner.add_chunk(next(bench.chunks(1)))
    bench.learner.step()
    state, (chunk,) = bench.learner.state(), bench.chunks(1, first_stream=10)
    bench.learner.add_chunk(chunk)
    expected = bench.learner.step()

    twin = bench.new_learner()
    twin.restore(unpack(state), [])
    twin.add_chunk(chunk)

    assert twin.step() == expected
    np.testing.assert_equal(unpack(twin.state()), unpack(bench.learner.state()))

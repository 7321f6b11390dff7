"""The updates of Ape-X, RBI, R2D2 and recurrent RBI, against their equations."""

import math

import numpy as np
import pytest
import torch

from rbi.interfaces import ActionSpec, Progress
from tests.support.building import Bench, batch_of, config_of
from tests.support.q_oracle import PLAIN, RBI, SEQUENCES, Oracle, assert_update, filled

STORED = RBI | {"rbi.target_policy": "stored"}
VALUE_GAP = RBI | {"rbi.policy_weighting": "value_gap"}
SHAPED = {"reward.clip": 0.0, "reward.log_shape": True, "reward.per_step": 0.2, "reward.at_end": -2}
TRACES = SEQUENCES | {"sequence.trace_decay": 0.8, "sequence.length": 11}
CASES = {
    "ape": ("ape", {}),
    "ape-huber": ("ape", {"loss": "huber"}),
    "ape-priority-from-loss": ("ape", {"replay.priority_from": "loss"}),
    "ape-shaped-rewards": ("ape", SHAPED | {"reward.life_ends_return": False}),
    "dqn": ("dqn", {"n_step": 1}),
    "dqn-on-policy": ("dqn", {"replay.draw": "fresh"}),
    "rbi": ("rbi", RBI | {"rbi.target_policy": "network"}),
    "rbi-rerouted": ("rbi", RBI | {"rbi.target_policy": "rerouted", "rbi.beta_floor": 0.3}),
    "rbi-stored": ("rbi", STORED),
    "rbi-reanalysed": ("rbi", RBI | {"rbi.reanalyse": 0.3}),
    "rbi-relative": ("rbi", RBI | {"rbi.priority": "relative"}),
    "rbi-smaller": ("rbi", RBI | {"rbi.priority": "smaller"}),
    "rbi-value-gap": ("rbi", VALUE_GAP),
    "rbi-value-gap-uniform": ("rbi", VALUE_GAP | {"replay.draw": "uniform"}),
    "rbi-on-policy": ("rbi", STORED | {"replay.draw": "fresh"}),
    "r2d2": ("r2d2", SEQUENCES),
    "r2d2-no-burn-in": ("r2d2", SEQUENCES | {"sequence.burn_in": 0, "double": False}),
    "r2d2-no-lstm": ("r2d2", SEQUENCES | {"network.lstm": 0}),
    "r2d2-traces": ("r2d2", TRACES | {"n_step": 1}),
    "r2d2-traces-of-two-steps": ("r2d2", TRACES | {"n_step": 2}),
    "r2d2-traces-past-the-end": ("r2d2", TRACES | {"sequence.length": 3, "n_step": 3}),
    "dqn-on-policy-traces": (
        "dqn",
        {"replay.draw": "fresh", "sequence.trace_decay": 1.0, "n_step": 1},
    ),
    "rbi_rnn-traces": ("rbi_rnn", TRACES | RBI | {"n_step": 3}),
    "rbi_rnn": ("rbi_rnn", SEQUENCES | RBI | {"network.shared_torso": False}),
    "rbi_rnn-reanalysed": ("rbi_rnn", SEQUENCES | RBI | {"rbi.reanalyse": 1.0}),
    "rbi_rnn-as-coded": ("rbi_rnn", SEQUENCES | STORED | VALUE_GAP | {"rbi.priority": "smaller"}),
}


@pytest.mark.parametrize("case", CASES)
def test_the_update_is_that_of_the_equations(case):
    assert_update(*CASES[case])


@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("ape", {}),
        ("rbi", STORED | {"rbi.priority": "relative", "rescale_values": True}),
        ("r2d2", SEQUENCES | {"sequence.length": 3}),
    ],
)
def test_an_actors_priorities_are_the_learners_with_the_same_weights(algorithm, values):
    bench, _, batch = filled(algorithm, values | {"batch": 64, "network.normalise": "never"})
    update = bench.learner.trainer.update(batch_of(batch), Progress(updates=0))
    # An actor has no values for the last observation of a truncated episode.
    truncated = batch["valid"][:-1] & ~batch["valid"][1:] & ~batch["terminated"][:-1]
    exact = ~truncated.any(axis=0)
    assert exact.sum() > 16
    np.testing.assert_allclose(batch["priority"][exact], update.priorities[exact], 1e-3, 1e-4)


def test_an_actor_bootstraps_a_truncated_episode_from_the_step_before():
    policy = Bench("ape", PLAIN | {"n_step": 1}).policy
    no = np.zeros((2, 1), bool)
    window = {"terminated": no, "life_lost": no, "valid": np.array([[True], [False]])}
    window |= {"action": np.zeros((2, 1), int), "reward": np.full((2, 1), 0.5, np.float32)}
    window["q"] = np.array([[[1, 4, 0, 0]], [[99, 99, 99, 99]]], np.float32)
    assert policy.priorities(window) == pytest.approx([0.5 + 0.9 * 4 - 1 + 0.03])


def test_rbi_stores_the_rerouted_policy_without_exploration():
    bench, state, batch = filled("rbi", RBI | {"network.normalise": "never"})
    oracle = Oracle(bench.config.values(), state, batch)
    for b, stored in enumerate(batch["pi"][0]):
        q, beta = (values.detach().numpy() for values in next(oracle.outputs(oracle.online, b)))
        np.testing.assert_allclose(stored, oracle.reroute(q, beta), atol=1e-5)


def test_the_target_network_is_copied_before_every_nth_update():
    bench, before, batch = filled("ape", {"target_every": 3})
    trainer, name, copied = bench.learner.trainer, "heads.q.value.output.bias", []
    for number in range(1, 7):
        trainer.update(batch_of(batch), Progress(updates=number))
        after = {key: values.clone() for key, values in trainer.state_dict().items()}
        copied.append(torch.equal(after[f"target.{name}"], before[f"online.{name}"]))
        assert copied[-1] or torch.equal(after[f"target.{name}"], before[f"target.{name}"])
        before = after
    assert copied == [False, False, True] * 2


def test_value_gap_weights_are_finite_where_nothing_is_at_stake():
    bench, state, batch = filled("rbi", VALUE_GAP | {"replay.priority_floor": 1e-60})
    trainer = bench.learner.trainer
    trainer.load_state_dict({name: 0 * v if "heads.q" in name else v for name, v in state.items()})
    update = trainer.update(batch_of(batch), Progress(updates=1))
    assert all(value.isfinite() for value in update.metrics.values())


@pytest.mark.parametrize(
    "is_on, high_score, thresholds",
    [
        (True, 20, [18, 10, 2]),
        (True, -20, [-22, -30, -38]),
        (True, None, [-math.inf] * 3),
        (False, 20, [-math.inf] * 3),
    ],
)
def test_the_highest_epsilons_wait_for_the_highest_scores(is_on, high_score, thresholds):
    values = {"rbi.explore_above_score": is_on, "exploration.epsilon": 1, "rbi.c_greedy": 1}
    bench = Bench("rbi", values | {"exploration.decay_steps": 0, "exploration.longest_repeat": 1})
    bench.policy.load(bench.learner.trainer.weights(), Progress(high_score=high_score))
    rank, threshold = np.repeat([0.1, 0.5, 0.9], 50), np.repeat(thresholds, 50).clip(min=-1e3)
    obs = {"observation": np.ones((150, 1, 1), np.float32), "first": np.zeros(150, bool)}
    obs |= {"last_action": np.zeros(150, int), "last_reward": np.ones(150)}

    def kinds_of_action(score):
        state = bench.policy.initial_state(rank) | {"score": score - 1}
        return [len(set(row)) for row in bench.policy.act(obs, state).action.reshape(3, 50)]

    assert kinds_of_action(threshold) == [4] * 3
    assert kinds_of_action(threshold - 0.01) == [4 if math.isinf(thresholds[0]) else 1] * 3


def test_a_loss_that_is_not_a_number_leaves_the_weights_alone():
    bench, state, batch = filled("ape", {})
    batch["reward"][0, 0] = np.nan
    bench.learner.trainer.update(batch_of(batch), Progress(updates=1))
    torch.testing.assert_close(dict(bench.learner.trainer.state_dict()), state, rtol=0, atol=0)


def test_loaded_weights_go_to_the_target_network_and_the_average_too():
    weights = filled("ape", {})[0].learner.trainer.weights()
    trainer = Bench("ape", PLAIN | {"average_over": 4}).learner.trainer
    trainer.load_weights(weights)
    state, name = trainer.state_dict(), "heads.q.value.output.weight"
    for part in ("online", "target", "average"):
        assert torch.equal(state[f"{part}.{name}"], weights[name])


@pytest.mark.parametrize("normalise, keeps_on", [("warmup", False), ("running", True)])
@pytest.mark.parametrize("algorithm", ["ape", "td3"])
def test_the_normaliser_sees_the_warm_up_and_maybe_all_steps(algorithm, normalise, keeps_on):
    actions = ActionSpec(1, "Box") if algorithm == "td3" else ActionSpec(4)
    values = {"network.normalise": normalise, "value.scale": "none"}
    trainer = Bench(algorithm, values, actions=actions).learner.trainer
    for updates, rows in [(0, 2), (1, 3)]:
        trainer.observe({"observation": np.ones((rows, 1))}, Progress(updates=updates))
    (count,) = (values for name, values in trainer.weights().items() if name.endswith("count"))
    assert count == (5 if keeps_on else 2)


def test_actors_get_the_moving_average_of_the_weights_and_a_resume_keeps_it():
    bench, name = (
        Bench("ape", PLAIN | {"average_over": 4, "optimiser.lr": 0.01}),
        "torsos.shared.hidden.0.weight",
    )
    learner, seen = bench.learner, []
    learner.add_chunk(next(bench.chunks(1)))
    for _ in range(6):
        learner.step()
        seen.append(learner.trainer.state_dict()[f"online.{name}"].numpy().copy())
    expected = 0.75**2 * np.mean(seen[:4], axis=0) + 0.75 * 0.25 * seen[4] + 0.25 * seen[5]
    np.testing.assert_allclose(learner.trainer.weights()[name], expected, atol=1e-6)

    state = learner.trainer.state_dict()
    unaveraged = {key: value for key, value in state.items() if not key.startswith("average.")}
    two = Bench("ape", PLAIN | {"average_over": 2}).learner.trainer
    assert f"average.{name}" in two.state_dict()
    for span, saved, wanted in [
        (4, state, expected),
        (1, state, seen[5]),
        (4, unaveraged, seen[5]),
    ]:
        resumed = Bench("ape", PLAIN | {"average_over": span}).learner.trainer
        resumed.load_state_dict(saved)
        np.testing.assert_allclose(resumed.weights()[name], wanted, atol=1e-6)


def test_traces_without_sequences_get_a_warning(caplog):
    config_of("ape", {"sequence.trace_decay": 0.5, "sequence.length": 4})
    assert not caplog.messages
    config_of("ape", {"sequence.trace_decay": 0.5})
    assert "sequence.trace_decay has no effect on single steps" in caplog.text

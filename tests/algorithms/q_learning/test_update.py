"""The updates of Ape-X, RBI, R2D2 and recurrent RBI, against their equations.

The oracle works one step at a time, in float64, with an online and a target network that differ.
Each loss, each metric, each priority and the gradient of each weight is checked by itself.
"""

import collections
import math

import numpy as np
import pytest
import torch
from scipy.optimize import brentq, linprog

from rbi.interfaces import ActionSpec, Progress
from tests.support.building import Bench, batch_of
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised

PLAIN = SGD | {
    "batch": 12,
    "n_step": 3,
    "discount": 0.9,
    "loss": "squared",
    "reward.clip": 1.0,
    "rescale_eps": 0.05,
    "average_over": 1,
    "network.normalise": "warmup",
    "replay.warmup": 0,
    "replay.priority_floor": 0.03,
    "replay.priority_exponent": 0.7,
    "replay.weight_exponent": 0.6,
}
SEQUENCES = {
    "batch": 6,
    "network.lstm": 5,
    "network.lstm_skip": False,
    "sequence.length": 5,
    "sequence.overlap": 2,
    "sequence.burn_in": 3,
    "sequence.priority_mix": 0.8,
}
RBI = {"rbi.policy_weight": 0.7, "rbi.c_min": 0.2, "rbi.c_max": 1.6, "rbi.c_greedy": 0.15}
STORED = RBI | {"rbi.target_policy": "stored"}
VALUE_GAP = RBI | {"rbi.policy_weighting": "value_gap"}
SHAPED = {"reward.clip": 0.0, "reward.log_shape": True, "reward.per_step": 0.2, "reward.at_end": -2}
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
    "rbi-relative": ("rbi", RBI | {"rbi.priority": "relative"}),
    "rbi-smaller": ("rbi", RBI | {"rbi.priority": "smaller"}),
    "rbi-value-gap": ("rbi", VALUE_GAP),
    "rbi-value-gap-uniform": ("rbi", VALUE_GAP | {"replay.draw": "uniform"}),
    "rbi-on-policy": ("rbi", STORED | {"replay.draw": "fresh"}),
    "r2d2": ("r2d2", SEQUENCES),
    "r2d2-no-burn-in": ("r2d2", SEQUENCES | {"sequence.burn_in": 0, "double": False}),
    "r2d2-no-lstm": ("r2d2", SEQUENCES | {"network.lstm": 0}),
    "rbi_rnn": ("rbi_rnn", SEQUENCES | RBI | {"network.shared_torso": False}),
    "rbi_rnn-as-coded": ("rbi_rnn", SEQUENCES | STORED | VALUE_GAP | {"rbi.priority": "smaller"}),
}


class Oracle:
    """One update of a Q-learner, from the raw arrays of its batch."""

    def __init__(self, config, state, batch):
        self.config, self.batch = config, batch
        self.online, self.target = Weights(state, "online."), Weights(state, "target.")
        self.is_rbi, self.on_policy = "rbi.c_min" in config, config["replay.draw"] == "fresh"
        self.burn_in = config["sequence.burn_in"] if config["network.lstm"] else 0
        self.length = len(batch["valid"]) if self.on_policy else config["sequence.length"]

    def h(self, x):
        if not self.config["rescale_values"]:
            return x
        return np.sign(x) * (math.sqrt(abs(x) + 1) - 1) + self.config["rescale_eps"] * x

    def h_inverse(self, values):
        return np.array([brentq(lambda x, y=y: self.h(x) - y, -1e4, 1e4) for y in values.tolist()])

    def features(self, weights, torso, number, b):
        """What the heads read at each observation of window b."""
        batch, features = self.batch, []
        if "state" in batch:
            hidden, cell = torch.tensor(batch["state"][b, number]).double()
        for t, observation in enumerate(batch["observation"][:, b]):
            x = self.online.normalised(observation)  # The target network shares the normaliser.
            x = weights.linear(f"torsos.{torso}.hidden.0", x).tanh()
            if "state" in batch:
                if t == self.burn_in:
                    hidden, cell = hidden.detach(), cell.detach()
                if batch["first"][t, b]:
                    hidden, cell = 0 * hidden, 0 * cell
                last = [*np.eye(4)[batch["last_action"][t, b]], np.tanh(batch["last_reward"][t, b])]
                lstm = f"cores.{torso}.lstm."
                gates = weights[lstm + "weight_ih_l0"] @ torch.cat([x, torch.tensor(last)])
                gates = gates + weights[lstm + "weight_hh_l0"] @ hidden
                i, f, g, o = (gates + sum(weights[f"{lstm}bias_{n}h_l0"] for n in "ih")).chunk(4)
                cell = f.sigmoid() * cell + i.sigmoid() * g.tanh()
                x = hidden = o.sigmoid() * cell.tanh()
            features.append(x)
        return features[self.burn_in :]

    def outputs(self, weights, b):
        """Q and beta at each observation of window b after the burn-in."""
        shared = self.config["network.shared_torso"]
        for_q = self.features(weights, "shared" if shared else "q", 0, b)
        for_beta = for_q if shared else self.features(weights, "logits", 1, b)
        for x, y in zip(for_q, for_beta, strict=True):
            if self.config["dueling"]:
                advantage = weights.linear("heads.q.advantage.output", x)
                q = weights.linear("heads.q.value.output", x) + advantage - advantage.mean()
            else:
                q = weights.linear("heads.q.output", x)
            yield q, weights.linear("heads.logits.output", y).softmax(0) if self.is_rbi else None

    def reroute(self, q, beta):
        c_min, c_max, greedy, floor = (
            self.config[f"rbi.{key}"] for key in ("c_min", "c_max", "c_greedy", "beta_floor")
        )
        lowest = c_min * ((1 - floor) * beta + floor / 4)
        bounds = np.stack([lowest, lowest + (c_max - c_min) * beta], axis=1)
        pi = linprog(-q, A_eq=np.ones((1, 4)), b_eq=[1], bounds=bounds).x
        return (1 - greedy) * pi + greedy * np.eye(4)[q.argmax()]

    def n_step(self, t, b):
        """The discounted sum of rewards, the discount that is left, and the time it is left at."""
        config, batch = self.config, self.batch
        total, discount, end = 0.0, 1.0, min(t + config["n_step"], len(batch["valid"]))
        while t < end and batch["valid"][t, b]:
            ends = batch["terminated"][t, b]
            ends |= config["reward.life_ends_return"] and batch["life_lost"][t, b]
            reward, clip = float(batch["reward"][t, b]), config["reward.clip"] or math.inf
            reward = min(max(reward, -clip), clip)
            if config["reward.log_shape"]:
                reward = math.copysign(math.log(1 + abs(reward)), reward)
            total += discount * (
                reward + config["reward.per_step"] + config["reward.at_end"] * ends
            )
            discount, t = 0 if ends else discount * config["discount"], t + 1
        return total, discount, t

    def next_value(self, online, target, t, b):
        q = self.h_inverse(target[0].detach())
        if not self.is_rbi:
            return q[(online if self.config["double"] else target)[0].argmax()]
        beta, source = target[1].detach().numpy(), self.config["rbi.target_policy"]
        if source == "stored" and t < len(self.batch["valid"]) and self.batch["valid"][t, b]:
            return self.batch["pi"][t, b] @ q
        return (beta if source == "network" else self.reroute(q, beta)) @ q

    def steps(self, b):
        """Each term of the update, for each valid step of window b."""
        config, floor = self.config, self.config["replay.priority_floor"]
        online, target = list(self.outputs(self.online, b)), list(self.outputs(self.target, b))
        for t in np.flatnonzero(self.batch["valid"][: self.length, b]):
            total, discount, end = self.n_step(t, b)
            at = end if "first" in self.batch else 1
            (q, beta), action = online[t], self.batch["action"][t, b]
            y = self.h(total + discount * self.next_value(online[at], target[at], end, b))
            error = (y - q[action]).abs()
            is_linear = config["loss"] == "huber" and error > 1
            terms = {"value/q": q[action], "value/td_error": error}
            terms["loss/q"] = error - 0.5 if is_linear else error**2 / 2
            is_loss = config["replay.priority_from"] == "loss"
            priority = (terms["loss/q"] if is_loss else error).item() + floor
            if self.is_rbi:
                pi = torch.tensor(self.batch["pi"][t, b]).double()
                terms["loss/policy"] = (pi * (pi / beta).log()).sum()
                size = abs((pi @ q).item())
                divisors = {"td": 1, "relative": size + floor, "smaller": max(size, 1)}
                priority /= divisors[config["rbi.priority"]]
                terms["gap"] = ((q * (beta - pi)).abs().sum().item() + floor) / max(size, 1)
                returns, beta = self.h_inverse(q.detach()), beta.detach().numpy()
                moved = self.reroute(returns, beta) - beta
                terms["policy/beta_entropy"] = -beta @ np.log(beta)
                terms["step/distance"] = moved.clip(min=0).sum()
                terms["step/predicted_gain"] = moved @ returns
            yield terms | {"priority": priority, "window": b}

    def update(self):
        """The loss, the means of the metrics, and each window's priority."""
        config, windows = self.config, self.batch["valid"].shape[1]
        steps = [step for b in range(windows) for step in self.steps(b)]
        if self.on_policy:
            weights = [1 / len(steps)] * len(steps)
        else:
            importance = self.batch["weight"] ** config["replay.weight_exponent"]
            weights = [float(importance[step["window"]]) / windows for step in steps]
        loss = sum(weight * step["loss/q"] for weight, step in zip(weights, steps, strict=True))
        if self.is_rbi:
            if config["rbi.policy_weighting"] == "value_gap":
                gaps = np.array([step["gap"] for step in steps])
                if config["replay.draw"] == "prioritised":
                    gaps /= self.batch["priority"][[step["window"] for step in steps]]
                weights = (gaps / gaps.max()) ** config["replay.priority_exponent"] / windows
            kl = sum(w * step["loss/policy"] for w, step in zip(weights, steps, strict=True))
            loss = loss + config["rbi.policy_weight"] * kl
        metrics = {name: mean([step[name] for step in steps]) for name in steps[0] if "/" in name}
        by_window = collections.defaultdict(list)
        for step in steps:
            by_window[step["window"]].append(step["priority"])
        eta = config["sequence.priority_mix"]
        return loss, metrics, [eta * max(p) + (1 - eta) * mean(p) for p in by_window.values()]


def filled(algorithm, values):
    """A learner with random networks and some steps, and the arrays of one of its batches."""
    bench = Bench(algorithm, PLAIN | values)
    bench.envs.end_probability = 0.15
    randomised(bench.learner.trainer, scale=0.8)
    bench.policy.load(bench.learner.trainer.weights(), Progress())
    for chunk in bench.chunks(3, steps=2 if values.get("replay.draw") == "fresh" else 8):
        bench.learner.add_chunk(chunk)
    source = bench.learner.source
    batch = source.replay.sample().batch if source.replay else source._rollouts.take()
    state = {name: values.clone() for name, values in bench.learner.trainer.state_dict().items()}
    return bench, state, batch


@pytest.mark.parametrize("case", CASES)
def test_the_update_is_that_of_the_equations(case):
    bench, state, batch = filled(*CASES[case])
    if "priority" in batch:  # As after some updates, which rewrite them under uniform replay too.
        batch["priority"] *= np.linspace(0.5, 2, len(batch["priority"]), dtype=np.float32)
    oracle = Oracle(bench.config.values(), state, batch)
    assert not batch["valid"].all()

    update = bench.learner.trainer.update(batch_of(batch), Progress(updates=1))

    loss, metrics, priorities = oracle.update()
    norm = oracle.online.assert_descended(loss, bench.learner.trainer.state_dict())
    assert_metrics(update.metrics, metrics | {"loss/total": loss, "loss/gradient_norm": norm})
    if oracle.on_policy:
        assert update.priorities is None
    else:
        np.testing.assert_allclose(update.priorities, priorities, rtol=1e-3, atol=1e-5)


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
    bench = Bench("rbi", values | {"exploration.decay_steps": 0})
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
    trainer = Bench(algorithm, {"network.normalise": normalise}, actions=actions).learner.trainer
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

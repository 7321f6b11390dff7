"""The update of a Q-learner, one step at a time and in float64.

The online and the target network differ. Each loss, each metric, each priority and the gradient of
each weight is checked by itself.
"""

import collections
import math

import numpy as np
import torch
from scipy.optimize import brentq, linprog

from rbi.interfaces import Progress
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
    "value.scale": "none",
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
    "sequence.trace_decay": 0.0,
}
RBI = {"rbi.policy_weight": 0.7, "rbi.c_min": 0.2, "rbi.c_max": 1.6, "rbi.c_greedy": 0.15}
RBI |= {"rbi.reanalyse": 0.0}


class Oracle:
    """One update of a Q-learner, from the raw arrays of its batch."""

    def __init__(self, config, state, batch):
        self.config, self.batch = config, batch
        self.online, self.target = Weights(state, "online."), Weights(state, "target.")
        self.trained = [self.online]
        self.is_rbi, self.on_policy = "rbi.c_min" in config, config["replay.draw"] == "fresh"
        self.burn_in = config["sequence.burn_in"] if config["network.lstm"] else 0
        self.length = len(batch["valid"]) if self.on_policy else config["sequence.length"]

    def h(self, x):
        if not self.config["rescale_values"]:
            return x
        return np.sign(x) * (math.sqrt(abs(x) + 1) - 1) + self.config["rescale_eps"] * x

    def h_inverse(self, values):
        return np.array([brentq(lambda x, y=y: self.h(x) - y, -1e4, 1e4) for y in values.tolist()])

    def hidden(self, weights, name, x):
        return weights.linear(f"{name}.0", x).tanh()

    def features(self, weights, torso, number, b):
        """What the heads read at each observation of window b."""
        batch, features = self.batch, []
        if "state" in batch:
            hidden, cell = torch.tensor(batch["state"][b, number]).double()
        for t, observation in enumerate(batch["observation"][:, b]):
            x = self.online.normalised(observation)  # The target network shares the normaliser.
            x = self.hidden(weights, f"torsos.{torso}.hidden", x)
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

    def next_policy(self, online, target, t, b):
        if not self.is_rbi:
            return np.eye(4)[(online if self.config["double"] else target)[0].argmax()]
        beta, source = target[1].detach().numpy(), self.config["rbi.target_policy"]
        if source == "stored" and t < len(self.batch["valid"]) and self.batch["valid"][t, b]:
            return self.batch["pi"][t, b]
        return (
            beta if source == "network" else self.reroute(self.h_inverse(target[0].detach()), beta)
        )

    def next_value(self, online, target, t, b):
        return self.next_policy(online, target, t, b) @ self.h_inverse(target[0].detach())

    def td_target(self, online, target, t, b):
        """From each network's outputs at each observation, and before the rescaling."""
        total, discount, end = self.n_step(t, b)
        at, decay = self.observation_at(end), self.config["sequence.trace_decay"]
        value = self.next_value(online[at], target[at], end, b)
        if decay and end < self.length and self.batch["valid"][end, b]:
            action = self.batch["action"][end, b]
            probability = self.next_policy(online[at], target[at], end, b)[action]
            q = self.h_inverse(target[at][0].detach())[action]
            value += decay * probability * (self.td_target(online, target, end, b) - q)
        return total + discount * value

    def observation_at(self, end):
        return end if len(self.batch["observation"]) > 2 else 1

    def steps(self, b):
        """Each term of the update, for each valid step of window b."""
        config, floor = self.config, self.config["replay.priority_floor"]
        online, target = list(self.outputs(self.online, b)), list(self.outputs(self.target, b))
        for t in np.flatnonzero(self.batch["valid"][: self.length, b]):
            (q, beta), action = online[t], self.batch["action"][t, b]
            y = self.h(self.td_target(online, target, t, b))
            error = (y - q[action]).abs()
            is_linear = config["loss"] == "huber" and error > 1
            terms = {"value/q": q[action], "value/td_error": error}
            terms["loss/q"] = error - 0.5 if is_linear else error**2 / 2
            is_loss = config["replay.priority_from"] == "loss"
            priority = (terms["loss/q"] if is_loss else error).item() + floor
            if self.is_rbi:
                pi = torch.tensor(self.batch["pi"][t, b]).double()
                returns, now = self.h_inverse(q.detach()), beta.detach().numpy()
                newest, share = self.reroute(returns, now), config["rbi.reanalyse"]
                goal = (1 - share) * pi + share * torch.tensor(newest)
                terms["loss/policy"] = (goal * (goal / beta).log()).sum()
                size = abs((pi @ q).item())
                divisors = {"td": 1, "relative": size + floor, "smaller": max(size, 1)}
                priority /= divisors[config["rbi.priority"]]
                terms["gap"] = ((q * (beta - pi)).abs().sum().item() + floor) / max(size, 1)
                moved = newest - now
                terms["policy/beta_entropy"] = -now @ np.log(now)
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


def assert_update(algorithm, values, oracle_type=Oracle):
    """Check one update of an algorithm against an oracle, and return that."""
    bench, state, batch = filled(algorithm, values)
    if "priority" in batch:  # As after some updates, which rewrite them under uniform replay too.
        batch["priority"] *= np.linspace(0.5, 2, len(batch["priority"]), dtype=np.float32)
    oracle = oracle_type(bench.config.values(), state, batch)
    assert not batch["valid"].all()

    update = bench.learner.trainer.update(batch_of(batch), Progress(updates=1))

    loss, metrics, priorities = oracle.update()
    after = bench.learner.trainer.state_dict()
    norm = math.hypot(*(weights.assert_descended(loss, after) for weights in oracle.trained))
    assert_metrics(update.metrics, metrics | {"loss/total": loss, "loss/gradient_norm": norm})
    if oracle.on_policy:
        assert update.priorities is None
    else:
        np.testing.assert_allclose(update.priorities, priorities, rtol=1e-3, atol=1e-5)
    return oracle

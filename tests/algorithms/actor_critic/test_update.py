"""The updates of DDPG, TD3 and SAC against their equations, one sample at a time."""

import math

import numpy as np
import pytest
import torch
from scipy.stats import norm

from rbi.interfaces import ActionSpec, Progress
from tests.support.building import Bench, batch_of
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised

PLAIN = SGD | {
    "batch": 8,
    "n_step": 2,
    "discount": 0.9,
    "target_rate": 0.25,
    "policy.update_every": 1,
    "policy.saturation_cost": 0.3,
    "entropy.temperature": 0.4,
    "entropy.target": -0.7,
    "network.normalise": "warmup",
    "value.scale": "none",
    "replay.warmup": 0,
    "replay.draw": "prioritised",
    "replay.priority_floor": 0.03,
    "replay.weight_exponent": 0.6,
}
NOISE = torch.tensor([0.6, -3.0])
"""Every Gaussian sample of the update, for the action's two dimensions."""


def act(weights, x, stochastic):
    """The action, its log-density, and the input of tanh."""
    x = weights.linear("torsos.gaussian.hidden.0", x).tanh()
    if not stochastic:
        unsquashed = weights.linear("heads.gaussian.output", x)
        return unsquashed.tanh(), 0.0, unsquashed
    centre, log_std = weights.linear("heads.gaussian.layers.output", x).chunk(2)
    log_std = log_std.clamp(-20, 2)
    unsquashed = centre + log_std.exp() * NOISE
    log_slope = -2 * unsquashed.cosh().log()
    log_prob = norm.logpdf(NOISE).sum() - log_std.sum() - log_slope.sum()
    return unsquashed.tanh(), log_prob, unsquashed


def q_values(weights, x, action):
    """Each critic's value [C]."""
    x = torch.cat([x, action])
    x = (x @ weights["hidden.0.weight"] + weights["hidden.0.bias"][:, 0]).tanh()
    return (x * weights["head.output.weight"][..., 0]).sum(1) + weights["head.output.bias"][:, 0, 0]


@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("ddpg", {}),
        ("td3", {}),
        ("sac", {}),
        ("sac", {"entropy.learn": False, "critics.target": "mean", "critics.guide": "mean"}),
    ],
)
def test_the_update_is_that_of_the_equations(algorithm, values, monkeypatch):
    bench = Bench(algorithm, PLAIN | values, actions=ActionSpec(2, "Box"))
    config, trainer, soft = bench.config.values(), bench.learner.trainer, algorithm == "sac"
    bench.envs.end_probability = 0.2
    bench.learner.add_chunk(next(bench.chunks(1)))
    state, batch = (
        randomised(trainer, 0.5 if soft else 1.2),
        bench.learner.source.replay.sample()[0],
    )
    if soft:  # Apart from `entropy.temperature`, as after some learning.
        state["online.actor.heads.gaussian.log_temperature"] += 0.3
        trainer.load_state_dict(state)
    batch["weight"] = np.linspace(0.2, 1, 8, dtype=np.float32)
    monkeypatch.setattr(torch, "randn_like", lambda like: NOISE.expand_as(like))

    update = trainer.update(batch_of(batch), Progress(updates=1))

    after = trainer.state_dict()
    actor, critics = Weights(state, "online.actor."), Weights(state, "online.critics.")
    next_actor = actor if soft else Weights(state, "target_actor.")
    log_alpha = actor["heads.gaussian.log_temperature"] if soft else torch.tensor(-math.inf)
    alpha = log_alpha.exp().item() if config["entropy.learn"] else 0.4
    combine = {"lowest": torch.min, "mean": torch.mean, "first": lambda q: q[0]}
    values_now, errors, gains, log_probs, saturations = [], [], [], [], []
    for b in range(8):
        x, next_x = (actor.normalised(one) for one in batch["observation"][:, b])
        total, discount = 0.0, 1.0
        for t in range(int(batch["valid"][:2, b].cumprod().sum())):
            total += discount * batch["reward"][t, b]
            discount *= 0 if batch["terminated"][t, b] or batch["life_lost"][t, b] else 0.9
        action, log_prob, _ = act(next_actor, next_x, soft)
        action = (action + (config["critics.smoothing"] * NOISE).clamp(-0.5, 0.5)).clamp(-1, 1)
        next_q = q_values(Weights(state, "target_critics."), next_x, action)
        y = total + discount * (combine[config["critics.target"]](next_q) - alpha * log_prob).item()
        values_now.append(q_values(critics, x, torch.tensor(batch["action"][0, b])))
        errors.append(y - values_now[-1])

        action, log_prob, unsquashed = act(actor, x, soft)
        trained_q = q_values(Weights(after, "online.critics."), x, action)
        gains.append(combine[config["critics.guide"]](trained_q))
        log_probs.append(log_prob)
        saturations.append(((unsquashed.abs() - 2).clamp(min=0) ** 2).sum())

    errors = torch.stack(errors)
    q_loss = mean(torch.tensor(batch["weight"]) ** 0.6 * (errors**2 / 2).sum(1))
    expected = {"loss/total": q_loss, "loss/q": (errors**2 / 2).mean()}
    expected |= {"value/q": torch.stack(values_now).mean(), "value/td_error": errors.abs().mean()}
    expected["loss/gradient_norm"] = critics.assert_descended(q_loss, after)
    policy_loss = expected["loss/policy"] = alpha * mean(log_probs) - mean(gains)
    if soft:
        expected |= {"policy/entropy": -mean(log_probs), "policy/temperature": alpha}
        if config["entropy.learn"]:
            policy_loss = policy_loss + log_alpha * (-mean(log_probs).item() + 0.7 * 2)
    else:
        assert mean(saturations) > 0
        policy_loss = policy_loss + 0.3 * mean(saturations)
    expected["policy/gradient_norm"] = actor.assert_descended(policy_loss, after)
    assert_metrics(update.metrics, expected)
    np.testing.assert_allclose(update.priorities, errors.detach().abs().mean(1) + 0.03, rtol=1e-3)
    for name in filter(lambda name: name.startswith("target_") and "weight" in name, state):
        online = after[name.replace("target_", "online.")]
        torch.testing.assert_close(after[name], 0.75 * state[name] + 0.25 * online)

"""CrossQ's update against its equations, with batch renormalisation written out in float64."""

import math

import numpy as np
import pytest
import torch

from rbi.interfaces import EXPLORE, ActionSpec, Progress
from tests.support.building import FLOAT32, Bench, batch_of
from tests.support.oracle import SGD, Weights, assert_metrics, randomised

PLAIN = SGD | {"batch": 10, "discount": 0.9, "actor_hidden": [4], "critic_hidden": [5]}
PLAIN |= {"renorm_after": 6, "replay.warmup": 0, "network.normalise": "warmup"}
PLAIN |= {"network.shared_torso": True, "replay.draw": "prioritised", "replay.priority_floor": 0.1}
MODEL, ENCODER = "trainer.model.", "trainer.model.encoder."


def normalised(weights, name, x, mode):
    mean, variance = (weights[f"{name}.running_{part}"].detach() for part in ("mean", "var"))
    std = (variance + 1e-3).sqrt()
    if mode == "running":
        x = (x - mean) / std
    else:
        batch_mean, batch_std = x.mean(0), (x.var(0, correction=0) + 1e-3).sqrt()
        x = (x - batch_mean) / batch_std
        if mode == "renorm":
            r, d = (batch_std / std).clamp(1 / 3, 3), ((batch_mean - mean) / std).clamp(-5, 5)
            x = x * r.detach() + d.detach()
    return x * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def layers(weights, prefix, x, mode):
    x = normalised(weights, f"{prefix}0", x, mode)
    x = torch.stack([weights.linear(f"{prefix}1", row) for row in x]).relu()
    x = normalised(weights, f"{prefix}3", x, mode)
    return torch.stack([weights.linear(f"{prefix}4.output", row) for row in x])


def sampled(actor, features, noise, mode):
    mean, log_std = layers(actor, "", features, mode).chunk(2, dim=1)
    log_std = log_std.clamp(-20, 2)
    raw = mean + log_std.exp() * noise
    gaussian = -(noise**2) / 2 - log_std - math.log(2 * math.pi) / 2
    return raw.tanh(), (gaussian + 2 * raw.cosh().log()).sum(1)


def q_values(critics, features, action, mode):
    x = torch.cat([features, action], dim=1)
    return torch.stack([layers(critics, f"{i}.", x, mode)[:, 0] for i in range(2)])


def features_of(state, observations):
    encoder = Weights(state, ENCODER)
    name = "torsos.shared.hidden.0"
    rows = [
        [encoder.linear(name, encoder.normalised(x)).tanh() for x in end] for end in observations
    ]
    return encoder, *map(torch.stack, rows)


def filled():
    bench = Bench("crossq", PLAIN, actions=ActionSpec(2, "Box"))
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
    state, generator = randomised(bench.learner.trainer), torch.Generator().manual_seed(1)
    for name, values in state.items():  # Some are so far from the batch's that r and d are clipped.
        noise = torch.randn(values.shape, generator=generator)
        if "running" in name:
            values.copy_(noise if name.endswith("mean") else (2 * noise).exp())
        elif name.startswith(f"{MODEL}actor.4"):
            values *= 0.2
    state[f"{MODEL}log_temperature"] -= 0.7
    bench.learner.trainer.load_state_dict(state)
    batch = bench.learner.source.replay.sample().batch
    batch["weight"] = np.linspace(0.3, 1, 10, dtype=np.float32)
    return bench, state, batch


@pytest.mark.parametrize("number, mode", [(3, "plain"), (5, "plain"), (6, "renorm")])
def test_the_update_is_that_of_the_equations(number, mode):
    bench, state, batch = filled()
    torch.manual_seed(0)
    next_noise, noise = torch.randn(10, 2).double(), torch.randn(10, 2).double()

    torch.manual_seed(0)
    update = bench.learner.trainer.update(batch_of(batch), Progress(updates=number))

    after, temperature = bench.learner.trainer.state_dict(), math.exp(-0.7)
    actor, critics = Weights(state, f"{MODEL}actor."), Weights(state, f"{MODEL}critics.")
    encoder, features, next_features = features_of(state, batch["observation"])
    next_action, next_log_prob = (
        v.detach() for v in sampled(actor, next_features, next_noise, "running")
    )
    both = torch.cat([features, next_features.detach()])
    q = q_values(critics, both, torch.cat([torch.tensor(batch["action"][0]), next_action]), mode)
    goes_on = torch.tensor(~(batch["terminated"][0] | batch["life_lost"][0]))
    soft_value = torch.minimum(*q[:, 10:].detach()) - temperature * next_log_prob
    error = q[:, :10] - torch.tensor(batch["reward"][0]) - 0.9 * goes_on * soft_value
    loss = (torch.tensor(batch["weight"]) ** 0.4 * (error[0] ** 2 + error[1] ** 2) / 2).mean()
    norm = math.hypot(*(weights.assert_descended(loss, after) for weights in (critics, encoder)))
    expected = {"loss/total": loss, "value/q": q[:, :10].mean(), "loss/gradient_norm": norm}
    expected["policy/temperature"] = temperature
    running = f"{MODEL}critics.0.0.running_mean"
    moved = 0.99 * state[running][:6] + 0.01 * both.mean(0).detach()
    np.testing.assert_allclose(after[running][:6], moved, atol=1e-5)
    if number % 3 == 0:
        action, log_prob = sampled(actor, features.detach(), noise, mode)
        q = q_values(Weights(after, f"{MODEL}critics."), features.detach(), action, "running")
        expected["loss/policy"] = (temperature * log_prob - torch.minimum(*q)).mean()
        expected["policy/entropy"] = entropy = -log_prob.mean().item()
        norm = actor.assert_descended(expected["loss/policy"], after)
        expected["policy/gradient_norm"] = math.hypot(norm, entropy + 2)
        assert after[f"{MODEL}log_temperature"] == pytest.approx(-0.7 - 0.5 * (entropy + 2), 1e-3)
    assert_metrics(update.metrics, expected)
    np.testing.assert_allclose(update.priorities, error.detach().abs().mean(0) + 0.1, rtol=1e-3)


@pytest.mark.parametrize("mode, updates", [(EXPLORE, 0), (EXPLORE, 1), ("greedy", 0)])
def test_actions_are_uniform_at_first_then_sampled_and_the_mean_in_evaluation(mode, updates):
    bench, state, batch = filled()
    policy = bench.algorithm.policy(mode, FLOAT32, np.random.default_rng(0))
    policy.load(bench.learner.trainer.weights(), Progress(updates=updates))
    obs = {"observation": batch["observation"][0], "last_action": batch["action"][0]}

    output = policy.act(obs, {})

    rng, features = np.random.default_rng(0), features_of(state, batch["observation"])[1]
    noise = torch.tensor(updates * rng.standard_normal((10, 2)))
    action, _ = sampled(Weights(state, f"{MODEL}actor."), features, noise, "running")
    if mode != EXPLORE:
        q = q_values(Weights(state, f"{MODEL}critics."), features, action, "running")
        np.testing.assert_allclose(output.info["value"], torch.minimum(*q).detach(), atol=1e-4)
    elif not updates:
        action = torch.tensor(np.random.default_rng(0).uniform(-1, 1, (10, 2)))
    np.testing.assert_allclose(output.action, action.detach(), atol=1e-4)

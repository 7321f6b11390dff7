"""What GAIL's trainer does to the discriminator, and the batch that it hands to the agent."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rbi.interfaces import ActionSpec, ObservationSpec, Progress, Spaces, Update
from tests.support.building import FLOAT32, batch_of, config_of
from tests.support.oracle import Weights, assert_metrics, mean, randomised

SPACES = Spaces({"observation": ObservationSpec((1,), "float32")}, ActionSpec(2))


def steps(rng, valid, terminated):
    shape = np.shape(valid)
    return {
        "observation": rng.normal(size=(shape[0] + 1, shape[1], 1, 1)).astype(np.float32),
        "last_reward": np.ones((shape[0] + 1, shape[1]), np.float32),
        "action": rng.integers(2, size=shape),
        "reward": np.ones(shape, np.float32),
        "life_lost": np.zeros(shape, bool),
        "terminated": np.array(terminated, bool),
        "valid": np.array(valid, bool),
    }


def log_odds(weights, fields, t, b):
    x = weights.normalised(fields["observation"][t, b])
    x = torch.cat([x, torch.eye(2)[fields["action"][t, b]]])
    return weights.linear("judge.output", weights.linear("judge.hidden.0", x).tanh())[0]


@pytest.mark.parametrize("absorbing", [False, True])
def test_the_agent_is_rewarded_by_the_discriminator_after_its_step(absorbing):
    own = {"hidden": [5], "lr": 0.05, "minibatches": 1, "entropy_weight": 0.2}
    values = {f"discriminator.{key}": value for key, value in own.items()}
    values |= {"discriminator.absorbing": absorbing, "network.normalise": "never", "discount": 0.9}
    trainer, given = config_of("gail", values).build(SPACES).trainer(FLOAT32), []
    trainer._agent.update = lambda batch, *_: given.append(batch) or Update({})
    before, rng = Weights(randomised(trainer), "discriminator."), np.random.default_rng(0)
    agent = steps(rng, valid=[[1, 1], [0, 1], [1, 1]], terminated=[[1, 0], [1, 0], [0, 0]])
    expert = steps(rng, valid=[[1] * 5], terminated=[[1, 1, 1, 1, 0]])
    expert["observation"] = expert["observation"][:1]

    update = trainer.update(replace(batch_of(agent), expert=batch_of(expert)), Progress())

    places = np.argwhere(agent["valid"])
    d_expert = torch.stack([log_odds(before, expert, 0, b) for b in range(5)]).sigmoid()
    d_agent = torch.stack([log_odds(before, agent, t, b) for t, b in places]).sigmoid()
    both = torch.cat([d_expert, d_agent])
    entropy = mean(-both * both.log() - (1 - both) * (1 - both).log())
    loss = mean(-d_expert.log()) + mean(-(1 - d_agent).log()) - 0.2 * entropy
    gradients = torch.autograd.grad(loss, list(before.tensors.values()))
    after = Weights(trainer.state_dict(), "discriminator.")
    for name, gradient in zip(before.tensors, gradients, strict=True):
        # Adam's first step is the learning rate itself.
        torch.testing.assert_close(
            before[name] - after[name], 0.05 * gradient.sign(), atol=1e-4, rtol=0
        )

    rewards = [-0.1 * (1 - log_odds(after, agent, t, b).sigmoid()).log().item() for t, b in places]
    # The odds that an ending is the expert's are (4 + 1) / (1 + 1).
    rewards[0] += absorbing * 0.9 * -np.log(1 - 5 / 7)
    np.testing.assert_allclose(given[0].reward[agent["valid"]], rewards, rtol=1e-4)
    assert not given[0].inputs["last_reward"].any()
    expected = {
        "loss": loss,
        "gradient_norm": sum(gradient.square().sum() for gradient in gradients).sqrt(),
        "accuracy": ((d_expert > 0.5).sum() + (d_agent < 0.5).sum()) / 10,
        "reward": mean(rewards),
    }
    assert_metrics(update.metrics, {f"discriminator/{name}": v for name, v in expected.items()})


def test_the_discriminators_minibatches_see_each_step_once_and_their_metrics_are_averaged():
    values = {"discriminator.lr": 1e-30, "network.normalise": "never"}
    rng, metrics = np.random.default_rng(0), []
    agent, expert = (steps(rng, [[1] * 6], [[0] * 6]) for _ in range(2))
    expert["observation"] = expert["observation"][:1]
    for count, gradient_steps in [(1, 1), (3, 3), (99, 6)]:
        config = config_of("gail", values | {"discriminator.minibatches": count})
        trainer = config.build(SPACES).trainer(FLOAT32)
        trainer._agent.update = lambda *_: Update({})
        randomised(trainer)
        batch = replace(batch_of(agent), expert=batch_of(expert))
        metrics.append(trainer.update(batch, Progress()).metrics["discriminator/loss"].item())
        assert trainer.state_dict()["optimiser.judge.output.bias:step"] == gradient_steps
    assert metrics == pytest.approx([metrics[0]] * 3)


@pytest.mark.parametrize("normalise, count", [("warmup", 2), ("running", 5)])
def test_it_feeds_the_discriminators_normaliser_and_loads_the_agents_weights(normalise, count):
    trainer = config_of("gail", {"network.normalise": normalise}).build(SPACES).trainer(FLOAT32)
    for updates, rows in [(0, 2), (1, 3)]:
        trainer.observe({"observation": np.ones((rows, 1))}, Progress(updates=updates))
    assert trainer.state_dict()["discriminator.network.inputs.0.moments.count"] == count
    weights = {name: values + 1 for name, values in trainer.weights().items()}
    trainer.load_weights(weights)
    torch.testing.assert_close(dict(trainer.weights()), weights)

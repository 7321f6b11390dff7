"""PQN's update against its equations, and its exploration."""

import numpy as np
import pytest
import torch

from rbi.interfaces import EXPLORE, ActionSpec, Progress
from tests.support.building import FLOAT32, Bench
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised

PLAIN = SGD | {"batch": 20, "epochs": 1, "minibatches": 1, "discount": 0.9, "q_lambda": 0.6}
PLAIN |= {"network.normalise": "never", "network.layer_norm": True, "reward.clip": 1.0}


def q_values(weights, label):
    x = weights.linear("torsos.shared.hidden.0", torch.tensor([float(label)]).double())
    x = (x - x.mean()) / (x.var(correction=0) + 1e-5).sqrt()
    x = x * weights["torsos.shared.hidden.1.weight"] + weights["torsos.shared.hidden.1.bias"]
    return weights.linear("heads.q.output", x.tanh())


def test_the_update_is_that_of_the_equations():
    bench = Bench("pqn", PLAIN | {"network.shared_torso": True})
    trainer = bench.learner.trainer
    weights = Weights(randomised(trainer), "trainer.model.")
    bench.learner.add_chunk(next(bench.chunks(1, steps=16)))

    update = trainer.update(bench.learner.source.sample(None).batch, Progress())

    values, losses = [], []
    for episode in {id(one): one for one, _ in bench.envs.places.values()}.values():
        target = q_values(weights, episode.labels[-1]).max().item()
        for t in reversed(range(len(episode.rewards))):
            future = 0.6 * target + 0.4 * q_values(weights, episode.labels[t + 1]).max().item()
            target = np.clip(episode.rewards[t], -1, 1) + 0.9 * (not episode.ends[t]) * future
            values.append(q_values(weights, episode.labels[t])[episode.actions[t]])
            losses.append((values[-1] - target) ** 2 / 2)
    norm = weights.assert_descended(mean(losses), trainer.state_dict())
    expected = {"loss/total": mean(losses), "value/q": mean(values), "loss/gradient_norm": norm}
    assert_metrics(update.metrics, expected)


def test_each_epoch_trains_on_each_step_once():
    bench, seen = Bench("pqn", PLAIN | {"epochs": 3, "minibatches": 4, "optimiser.lr": 1e-30}), []
    bench.learner.add_chunk(next(bench.chunks(1, steps=16)))
    bench.learner.trainer.model.register_forward_pre_hook(
        lambda _, given: seen.append(given[0]["observation"].flatten().tolist())
    )
    metrics = bench.learner.step()
    first, second, third = (np.concatenate(seen[i : i + 4]).tolist() for i in (1, 5, 9))
    assert (len(seen), len(set(first)), len(first)) == (13, 48, 48)
    assert first != second and sorted(first) == sorted(second) == sorted(third)
    once = Bench("pqn", PLAIN)
    once.learner.add_chunk(next(once.chunks(1, steps=16)))
    assert metrics["loss/total"] == pytest.approx(once.learner.step()["loss/total"], rel=1e-4)


def acted(mode, fraction, mask=None):
    values = {"final_epsilon": 0.2, "exploration_fraction": 0.5}
    bench = Bench("pqn", values, actions=ActionSpec(4, masked=bool(mask)))
    weights = {
        name: 0 * v if "heads" in name else v for name, v in bench.learner.trainer.weights().items()
    }
    weights["heads.q.output.bias"] = torch.tensor([0.0, 3, 1, 2])
    policy = bench.algorithm.policy(mode, FLOAT32, np.random.default_rng(0))
    policy.load(weights, Progress(fraction=fraction))
    obs = {"observation": np.zeros((8000, 1, 1), np.float32)}
    obs |= {"action_mask": np.tile(np.array(mask, bool)[:, None], (8000, 1, 1))} if mask else {}
    return policy.act(obs, {})


@pytest.mark.parametrize("fraction, epsilon", [(0, 1), (0.25, 0.6), (0.5, 0.2), (0.9, 0.2)])
def test_epsilon_falls_linearly(fraction, epsilon):
    shares = np.bincount(acted(EXPLORE, fraction).action) / 8000
    np.testing.assert_allclose(shares, epsilon / 4 + (1 - epsilon) * np.eye(4)[1], atol=0.02)


def test_a_random_action_is_an_allowed_one():
    shares = np.bincount(acted(EXPLORE, 0, [1, 0, 0, 1]).action) / 8000
    np.testing.assert_allclose(shares, [0.5, 0, 0, 0.5], atol=0.02)


def test_evaluation_is_greedy():
    output = acted("greedy", 0)
    assert (set(output.action), set(output.info["value"])) == ({1}, {3})
    assert output.info["policy"].mean(axis=0).tolist() == [0, 1, 0, 0]


@pytest.mark.parametrize("orthogonal", [False, True])
def test_the_torso_starts_he_normal_unless_it_is_orthogonal(orthogonal):
    values = {"network.hidden": [200, 200], "network.orthogonal": orthogonal}
    weight = Bench("pqn", values).learner.trainer.model.torso.hidden[3].weight.detach()
    assert weight.std().item() == pytest.approx((2 / 200) ** 0.5, rel=0.02)
    assert torch.allclose(weight @ weight.T, 2 * torch.eye(200), atol=1e-4) == orthogonal

"""Batches, deterministic actions, probabilities and the module of a loaded policy."""

import numpy as np
import pytest
import torch

import rbi
from tests.support import commands

OBSERVATIONS = np.random.default_rng(0).normal(size=(6, 5, 4)).astype(np.float32)


def policy_of(algorithm, options=""):
    assert commands.train(options, algorithm, steps=10) == 0
    return rbi.load_policy("demo", seed=0)


def test_a_batch_is_so_many_single_environments_each_with_its_own_episode():
    policy, batched = policy_of("r2d2", "--set env.stack=2"), []
    rewards, restarts = OBSERVATIONS[..., 0], np.eye(6, 5, dtype=bool)
    for observations, reward, which in zip(OBSERVATIONS, rewards, restarts, strict=True):
        policy.reset(which)
        batched.append(policy.predict(observations, reward, deterministic=True).q)
    with pytest.raises(rbi.RbiError, match="remembers the episodes of 5"):
        policy.act(OBSERVATIONS[0, 0])
    for env in range(5):
        for t in range(6):
            if t in (0, env):
                policy.reset()
            q = policy.predict(OBSERVATIONS[t, env], rewards[t, env], deterministic=True).q
            np.testing.assert_allclose(q, batched[t][env], atol=1e-6)


@pytest.mark.parametrize("algorithm, options", [("rbi", ""), ("ppo", "--set eval_mode=sampled")])
def test_actions_follow_the_probabilities_or_are_the_most_probable(algorithm, options):
    policy, many = policy_of(algorithm, options), np.tile(OBSERVATIONS[0, 0], (2000, 1))
    one = policy.predict(many[0], deterministic=True)
    assert (type(one.action), one.action, one.value.shape) == (int, one.probabilities.argmax(), ())
    assert set(policy.act(many, deterministic=True)) == {one.action}
    assert 0 < policy.act(many).mean() == pytest.approx(one.probabilities[1], abs=0.04)
    assert (one.q is None) == (algorithm == "ppo")


def test_the_module_is_differentiable_torch():
    policy = policy_of("ppo")
    observation = torch.tensor(OBSERVATIONS[0], requires_grad=True)
    outputs = policy.module({"observation": observation})
    outputs["value"].sum().backward()
    np.testing.assert_allclose(
        outputs["value"].detach(), policy.predict(OBSERVATIONS[0]).value, 1e-5
    )
    assert observation.grad.any() and len(list(policy.module.parameters())) > 4

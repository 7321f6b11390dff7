"""The updates of PPO, A2C, A3C and REINFORCE against their equations, one step at a time.

The learner's weights differ from the actor's, so that the ratios are not 1.
"""

import numpy as np
import pytest
import torch

from rbi.interfaces import Progress
from tests.support.building import Bench
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised

PLAIN = SGD | {
    "batch": 20,
    "epochs": 1,
    "minibatches": 1,
    "discount": 0.9,
    "entropy_weight": 0.1,
    "value_weight": 0.7,
    "normalise_rewards": False,
    "network.normalise": "never",
    "network.shared_torso": True,
}


def forward(weights, label):
    x = weights.linear("torsos.shared.hidden.0", torch.tensor([float(label)]).double()).tanh()
    value = weights.linear("heads.value.output", x)[0]
    return weights.linear("heads.logits.output", x).log_softmax(0), value


def steps_of(episode, config, actor, learner, reward_scale):
    """Each step's terms, from the episode's last step to its first."""
    next_value = forward(learner, episode.labels[-1])[1].item()
    next_correction = 0.0  # The next state's value target, less its value.
    for t in reversed(range(len(episode.rewards))):
        (log_pi, value), action = forward(learner, episode.labels[t]), episode.actions[t]
        ratio = (log_pi[action] - forward(actor, episode.labels[t])[0][action].item()).exp()
        rho = min(1, ratio.item()) if config["v_trace"] else 1
        discount = config["discount"] * (not episode.ends[t])
        future = next_value + config["gae_lambda"] * next_correction
        advantage = episode.rewards[t] / reward_scale + discount * future - value.item()
        next_value, next_correction = value.item(), rho * advantage
        advantage += 0 if config["baseline"] else value.item()
        yield {
            "advantage": advantage * (rho if config["objective"] == "plain" else 1),
            "target": next_value + next_correction,
            "value": value,
            "ratio": ratio,
            "log_prob": log_pi[action],
            "entropy": -log_pi.exp() @ log_pi,
        }


@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("ppo", {"gae_lambda": 0.8}),
        ("ppo", {"v_trace": True, "normalise_advantages": False, "normalise_rewards": True}),
        ("a2c", {}),
        ("a3c", {}),
        ("reinforce", {}),
        ("reinforce", {"baseline": False}),
    ],
)
def test_the_update_is_that_of_the_equations(algorithm, values):
    bench = Bench(algorithm, PLAIN | values)
    config, trainer = bench.config.values(), bench.learner.trainer
    state = randomised(trainer, scale=0.3)
    bench.policy.load(trainer.weights(), Progress())
    actor = Weights(state, "weights.network.")
    state["weights.network.heads.logits.output.bias"] += torch.tensor([0.4, 0, -0.4, 0.1])
    trainer.load_state_dict(state)
    learner = Weights(state, "weights.network.")
    bench.learner.add_chunk(next(bench.chunks(1, steps=16)))

    update = trainer.update(bench.learner.source.sample(None).batch, Progress())

    episodes = {id(episode): episode for episode, _ in bench.envs.places.values()}.values()
    episodes = [one for one in episodes if one.over or not config["whole_episodes"]]
    returns = [np.polyval(e.rewards[: t + 1], 0.9) for e in episodes for t in range(len(e.rewards))]
    scale = np.std(returns) if config["normalise_rewards"] else 1
    steps = [step for one in episodes for step in steps_of(one, config, actor, learner, scale)]
    terms = {name: [step[name] for step in steps] for name in steps[0]}
    advantage, target = (torch.tensor(terms.pop(name)) for name in ("advantage", "target"))
    value, ratio, log_prob, entropy = map(torch.stack, terms.values())
    if config["normalise_advantages"]:
        advantage = (advantage - advantage.mean()) / advantage.std()
    expected = {"policy/kl": mean(ratio - 1 - ratio.log()), "policy/entropy": mean(entropy)}
    expected["loss/policy"] = mean(-log_prob * advantage)
    if config["objective"] == "clipped":
        clipped = torch.where(advantage > 0, ratio.clamp(max=1.2), ratio.clamp(min=0.8))
        expected["loss/policy"] = mean(-clipped * advantage)
        expected["policy/clipped"] = ((ratio > 1.2) | (ratio < 0.8)).double().mean()
        assert 0.1 < expected["policy/clipped"] < 0.9
    expected["loss/value"] = mean((value - target) ** 2 / 2)
    loss = expected["loss/policy"] + 0.7 * expected["loss/value"] - 0.1 * mean(entropy)
    expected |= {"loss/total": loss, "value/v": mean(value)}
    expected["value/explained"] = 1 - (target - value).var() / target.var()
    expected["loss/gradient_norm"] = learner.assert_descended(loss, trainer.state_dict())
    assert_metrics(update.metrics, expected)

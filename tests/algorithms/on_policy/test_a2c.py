"""REINFORCE, A2C and A3C against their formulas, worked step by step."""

import numpy as np
import pytest
import torch
from scipy.special import log_softmax

from tests.support.building import Bench

PLAIN = {"batch": 60, "discount": 0.9, "normalise_rewards": False, "network.normalise": "never"}
PLAIN |= {"network.shared_torso": True, "network.output_gain": 1, "entropy_weight": 0.1}


def forward(weights, label):
    """The small network's log-probabilities and value, in numpy."""

    def linear(name, x):
        return weights[f"network.{name}.weight"] @ x + weights[f"network.{name}.bias"]

    features = np.tanh(linear("torsos.shared.hidden.0", np.array([float(label)])))
    value = linear("heads.value.output", features).item()
    return log_softmax(linear("heads.logits.output", features)), value


@pytest.mark.parametrize(
    "algorithm, baseline", [("reinforce", True), ("reinforce", False), ("a2c", True), ("a3c", True)]
)
def test_the_loss_is_the_published_one(algorithm, baseline):
    bench = Bench(algorithm, PLAIN | {"baseline": baseline})
    acted = {name: v.numpy().copy() for name, v in bench.learner.trainer.weights().items()}
    bench.learner.add_chunk(next(bench.chunks(1, steps=40)))
    now = dict(acted)
    if algorithm == "a3c":  # The learner has moved on since the actor took its weights.
        now["network.heads.logits.output.bias"] = np.array([1, 0, -1, 0], np.float32)
        bench.learner.trainer.load_weights({name: torch.tensor(v) for name, v in now.items()})

    found = bench.learner.step()["loss/total"]

    losses = []
    for story in {id(story): story for story, _ in bench.envs.places.values()}.values():
        if algorithm == "reinforce" and not story.over:
            continue
        target = forward(now, story.labels[-1])[1]
        for t in reversed(range(len(story.rewards))):
            (log_pi, value), action = forward(now, story.labels[t]), story.actions[t]
            ratio = min(1, np.exp(log_pi - forward(acted, story.labels[t])[0])[action])
            returned = story.rewards[t] + 0.9 * target * (not story.ends[t])
            advantage, target = returned - value * baseline, value + ratio * (returned - value)
            policy_loss = -ratio * advantage * log_pi[action] + 0.1 * np.exp(log_pi) @ log_pi
            losses.append(policy_loss + 0.25 * (target - value) ** 2)
    assert found == pytest.approx(np.mean(losses), abs=1e-4)

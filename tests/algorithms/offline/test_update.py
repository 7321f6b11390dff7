"""The offline update against its equations, one sample at a time."""

import numpy as np
import pytest

from rbi.interfaces import ActionSpec, ObservationSpec, Progress, Spaces
from tests.support.building import FLOAT32, batch_of, config_of
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised

SPACES = Spaces({"observation": ObservationSpec((2,), "float32")}, ActionSpec(3))


def forward(weights, observation):
    x = weights.linear("torsos.shared.hidden.0", weights.normalised(observation)).tanh()
    advantage = weights.linear("heads.q.advantage.output", x)
    q = weights.linear("heads.q.value.output", x) + advantage - advantage.mean()
    return q, weights.linear("heads.logits.output", x).softmax(0)


@pytest.mark.parametrize("target_policy, cql_weight", [("beta", 0.0), ("pi", 0.4)])
@pytest.mark.parametrize("truncated", [False, True])
def test_the_update_is_that_of_the_equations(truncated, target_policy, cql_weight):
    values = SGD | {"value_weight": 0.7, "network.shared_torso": True, "rbi.step": "greedy"}
    values |= {"target_policy": target_policy, "cql_weight": cql_weight}
    trainer, rng = (
        config_of("offline", values).build(SPACES).trainer(FLOAT32),
        np.random.default_rng(0),
    )
    trainer.observe({"observation": rng.normal(1, 2, (9, 2))}, Progress())
    weights = Weights(randomised(trainer), "weights.")
    assert weights["inputs.0.moments.count"] == 9
    observations = rng.normal(size=(1 + truncated, 10, 2, 1)).astype(np.float32)
    returns, discounts = rng.random((2, 1, 10), np.float32)
    fields = dict.fromkeys(["reward", "terminated", "life_lost", "valid"], np.zeros((1, 10)))
    fields |= {"observation": observations, "action": rng.integers(3, size=(1, 10))}
    batch = batch_of(fields | {"return": returns, "discount": discounts * truncated})

    validation = trainer.validate(batch)
    update = trainer.update(batch, Progress())

    steps = []
    for b, action in enumerate(fields["action"][0]):
        (q, beta), (last_q, last_beta) = (forward(weights, observations[t, b]) for t in (0, -1))
        last_value = last_beta @ last_q if target_policy == "beta" else last_q.max()
        target = returns[0, b] + truncated * discounts[0, b] * last_value.item()
        steps.append(
            {
                "loss/policy": -beta[action].log(),
                "loss/q": (q[action] - target) ** 2 / 2,
                "loss/cql": q.exp().sum().log() - q[action],
                "policy/accuracy": float(beta.argmax() == action),
                "value/q": q[action],
                "policy/beta_entropy": -beta @ beta.log(),
                "step/distance": 1 - beta[q.argmax()],
                "step/predicted_gain": q.max() - beta @ q,
            }
        )
    expected = {name: mean([step[name] for step in steps]) for name in steps[0]}
    loss = expected["loss/policy"] + 0.7 * (expected["loss/q"] + cql_weight * expected["loss/cql"])
    norm = weights.assert_descended(loss, trainer.state_dict())
    assert_metrics(update.metrics, expected | {"loss/total": loss, "loss/gradient_norm": norm})
    for b, step in enumerate(steps):
        held_out = {name: step[name] for name in ("loss/policy", "loss/q", "policy/accuracy")}
        assert_metrics({name: values[b] for name, values in validation.items()}, held_out)


def test_a_target_rate_without_a_target_network_gets_a_warning(caplog):
    config_of("offline", {"target_rate": 0.5, "q_target": "td"})
    assert not caplog.messages
    config_of("offline", {"target_rate": 0.5})
    assert caplog.messages == ['target_rate has no effect without q_target = "td".']

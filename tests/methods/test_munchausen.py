"""Munchausen's TD target, whose oracle takes the soft value in its closed form, a log-sum-exp."""

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from tests.support.hooks import spied
from tests.support.q_oracle import SEQUENCES, Oracle, assert_update

TAU, ALPHA, FLOOR = 0.4, 0.7, -0.6
ON = {"enabled": True, "temperature": TAU, "alpha": ALPHA, "floor": FLOOR}
ON = {f"munchausen.{name}": value for name, value in ON.items()}


class Munchausen(Oracle):
    def __init__(self, *arguments):
        super().__init__(*arguments)
        self.clipped = set()

    def td_target(self, online, target, t, b):
        total, discount, end = self.n_step(t, b)
        q, next_q = (self.h_inverse(target[at][0].detach()) for at in (t, self.observation_at(end)))
        scaled_log_pi = q[self.batch["action"][t, b]] - TAU * logsumexp(q / TAU)
        self.clipped.add(scaled_log_pi < FLOOR)
        return total + ALPHA * max(scaled_log_pi, FLOOR) + discount * TAU * logsumexp(next_q / TAU)


@pytest.mark.parametrize("base, values", [("dqn", {"n_step": 1}), ("ape", {}), ("r2d2", SEQUENCES)])
def test_the_update_is_that_of_the_equations(base, values):
    assert assert_update(base, ON | values, Munchausen).clipped == {False, True}


@pytest.mark.parametrize("kind", ["quantile", "implicit", "categorical"])
def test_a_distributional_target_has_the_soft_value_as_its_mean(kind):
    alpha = ALPHA * (kind != "implicit")  # IQN's fractions for the bonus can't be seen from here.
    steps = spied(
        "ape", ON | {"value.kind": kind, "value.atoms": 5, "munchausen.alpha": alpha}
    ).steps
    q, next_q = steps.target_outputs["q"].numpy(), steps.next_target_outputs["q"].numpy()
    log_pi = np.log(softmax(q / TAU, axis=-1))[0, np.arange(q.shape[1]), steps.action[0]]
    soft_value = TAU * logsumexp(next_q / TAU, axis=-1)
    bonus = alpha * np.maximum(TAU * log_pi, FLOOR)
    expected = steps.reward.numpy() + bonus + steps.discount.numpy() * soft_value
    np.testing.assert_allclose(steps.target, expected, atol=1e-4)
    assert steps.target_distribution.atoms.shape[-1] > 1

"""Records what SCOPE-RL's estimators make of some episodes. Run it where scope-rl is installed."""

import json
from importlib.metadata import version
from pathlib import Path

import numpy as np
from scope_rl.ope.discrete import DoublyRobust, SelfNormalizedPDIS

EPISODES, LENGTH, ACTIONS, DISCOUNT = 12, 5, 3, 0.9
rng, steps = np.random.default_rng(0), EPISODES * LENGTH
given = {
    "action": rng.integers(ACTIONS, size=steps),
    "reward": rng.normal(size=steps).round(2),
    "pscore": rng.uniform(0.2, 0.6, steps).round(2),
    "evaluation_policy_action_dist": rng.multinomial(20, [1 / ACTIONS] * ACTIONS, steps) / 20,
    "state_action_value_prediction": rng.normal(size=(steps, ACTIONS)).round(2),
}
estimates = {
    name: kind().estimate_policy_value(step_per_trajectory=LENGTH, gamma=DISCOUNT, **given)
    for name, kind in (("doubly_robust", DoublyRobust), ("weighted", SelfNormalizedPDIS))
}
recorded = {"scope-rl": version("scope-rl"), "length": LENGTH, "discount": DISCOUNT, **estimates}
recorded |= {name: values.tolist() for name, values in given.items()}
Path(__file__).with_name("scope-rl.json").write_text(json.dumps(recorded) + "\n")

"""SAC (Haarnoja et al. 2018): two critics, and a policy that is also paid for its entropy."""

from typing import Any

from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import WALKERS, presets_of
from rbi.algorithms.registry import AlgorithmSpec

RULE: dict[str, Any] = {"policy.kind": "gaussian", "critics.count": 2}
_PAPER = {"optimiser.lr": 3e-4, "network.hidden": [256, 256]}


def soft_recipe(rule: dict[str, Any]) -> AlgorithmSpec:
    presets = presets_of(rule, _PAPER).items()
    return recipe({name: preset.on(WALKERS, {"policy.kind": "sde"}) for name, preset in presets})


RECIPE = soft_recipe(RULE)

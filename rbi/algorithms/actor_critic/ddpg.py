"""DDPG (Lillicrap et al. 2016): a deterministic policy climbs one critic."""

from typing import Any

from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import presets_of

RULE: dict[str, Any] = {"policy.kind": "deterministic", "critics.count": 1}
PAPER = {"optimiser.lr": 1e-3, "network.hidden": [400, 300]}

RECIPE = recipe(presets_of(RULE, PAPER))

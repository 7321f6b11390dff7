"""DDPG whose critic learns quantiles of the return."""

from rbi.algorithms.actor_critic import ddpg
from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import presets_of

RULE = ddpg.RULE | {"value.kind": "quantile", "value.atoms": 25}

RECIPE = recipe(presets_of(RULE, ddpg.PAPER))

"""DDPG whose critic learns the chances of fixed returns, as in D4PG (Barth-Maron et al. 2018)."""

from rbi.algorithms.actor_critic import ddpg
from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import presets_of

RULE = ddpg.RULE | {"value.kind": "categorical", "value.atoms": 101}

RECIPE = recipe(presets_of(RULE, ddpg.PAPER | {"n_step": 5, "exploration.scale": 0.3}))

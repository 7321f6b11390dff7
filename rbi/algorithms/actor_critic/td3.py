"""TD3 (Fujimoto et al. 2018): DDPG with two critics, a smoothed target and a delayed policy."""

from rbi.algorithms.actor_critic import ddpg
from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import presets_of

RULE = ddpg.RULE | {
    "critics.count": 2,
    "critics.guide": "first",
    "critics.smoothing": 0.2,
    "policy.update_every": 2,
}

RECIPE = recipe(presets_of(RULE, ddpg.PAPER))

"""TD3 with quantile critics: the target is all of the one whose mean is lower."""

from rbi.algorithms.actor_critic import ddpg, quantile_ddpg, td3
from rbi.algorithms.actor_critic.algorithm import recipe
from rbi.algorithms.actor_critic.presets import presets_of

RULE = quantile_ddpg.RULE | td3.RULE | {"critics.guide": "lowest"}

RECIPE = recipe(presets_of(RULE, ddpg.PAPER))

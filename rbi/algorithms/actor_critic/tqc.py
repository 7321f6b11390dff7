"""TQC (Kuznetsov et al. 2020): SAC whose critics' pooled quantiles lose their highest."""

from rbi.algorithms.actor_critic import sac

RULE = sac.RULE | {
    "value.kind": "quantile",
    "value.atoms": 25,
    "critics.target": "mean",
    "critics.drop": 2,
    "critics.guide": "mean",
}

RECIPE = sac.soft_recipe(RULE)

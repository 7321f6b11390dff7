"""The actor-critics with a deterministic policy μ: DDPG, TD3, and their distributional forms.

With R the discounted sum of n rewards, Γ = gamma**n (0 after termination), and ⁻ for a target
network:

    DDPG's TD target   y = R + Γ·Q⁻(s', μ⁻(s'))
    TD3's TD target    y = R + Γ·min Q⁻(s', μ⁻(s') + clipped noise), over two critics
    policy loss        -Q(s, μ(s))
"""

from typing import Any

from rbi.algorithms.actor_critic.presets import presets_of

_DDPG: dict[str, Any] = {"policy.kind": "deterministic", "critics.count": 1}
_QUANTILES = {"value.kind": "quantile", "value.atoms": 25}
_TD3 = _DDPG | {
    "critics.count": 2,
    "critics.guide": "first",
    "critics.smoothing": 0.2,
    "policy.update_every": 2,
}
RULES = {
    "ddpg": _DDPG,
    "c51_ddpg": _DDPG | {"value.kind": "categorical", "value.atoms": 101},
    "quantile_ddpg": _DDPG | _QUANTILES,
    "td3": _TD3,
    "quantile_td3": _TD3 | _QUANTILES | {"critics.guide": "lowest"},
}
"""The config values that define each algorithm."""

PAPER = {"optimiser.lr": 1e-3, "network.hidden": [400, 300]}
_D4PG = PAPER | {"n_step": 5, "exploration.scale": 0.3}
PRESETS = {
    name: presets_of(rule, _D4PG if name == "c51_ddpg" else PAPER) for name, rule in RULES.items()
}

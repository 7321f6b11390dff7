"""The actor-critics with an entropy bonus: SAC and TQC.

In the notation of ddpg.py, with a' sampled from the newest policy and τ the learnt temperature:

    SAC's TD target    y = R + Γ·(min Q⁻(s', a') - τ·log π(a'|s')), over two critics
    TQC's TD target    the same, with the critics' pooled quantiles, less the highest, for min Q⁻
    policy loss        τ·log π(a|s) - Q(s, a), with a sampled from π
    temperature loss   log τ·(entropy - target entropy)
"""

from typing import Any

from rbi.algorithms.actor_critic.presets import WALKERS, presets_of
from rbi.algorithms.common.spec import Preset

_SAC: dict[str, Any] = {"policy.kind": "gaussian", "critics.count": 2}
_TQC = _SAC | {
    "value.kind": "quantile",
    "value.atoms": 25,
    "critics.target": "mean",
    "critics.drop": 2,
    "critics.guide": "mean",
}
RULES = {"sac": _SAC, "tqc": _TQC}
"""The config values that define each algorithm."""

_PAPER = {"optimiser.lr": 3e-4, "network.hidden": [256, 256]}
# Few steps go further with these, but each step takes about five times as long.
_SAMPLE_EFFICIENT = {
    "replay_ratio": 128.0,
    "n_step": 2,
    "policy.update_every": 2,
    "network.hidden": [256, 256],
}


def _presets(rule: dict[str, Any], quick_vectors: dict[str, Any]) -> dict[str, Preset]:
    shared = presets_of(rule, _PAPER)
    return {
        "paper": shared["paper"].for_envs(WALKERS, {"policy.kind": "sde"}),
        "quick": shared["quick"].override(vectors=quick_vectors),
    }


PRESETS = {"sac": _presets(_SAC, _SAMPLE_EFFICIENT), "tqc": _presets(_TQC, {})}

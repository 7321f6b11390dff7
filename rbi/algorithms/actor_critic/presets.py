"""The parts of presets that actor-critics share."""

from collections.abc import Mapping
from typing import Any

from rbi.algorithms.common.spec import Preset

_ALWAYS = {
    "loss": "squared",
    "network.head_hidden": [],
    "optimiser.eps": 1e-8,
    "reward.clip": 0.0,
    "value.min": -100.0,
    "value.max": 100.0,
    "actors.num_envs": 4,
    "actors.chunk_steps": 8,
    "actors.reload_every": 8,
    "learner.publish_every": 16,
    "replay.lookahead": 0,
    "learner.prefetch": False,
}
# Nothing is published for images. These are DrQ's (Kostrikov et al. 2020), in a smaller encoder.
_IMAGES = {
    "env.stack": 3,
    "random_shift": 4,
    "network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 3, 2]],
    "network.layer_norm": True,
    "replay.capacity": 100_000,
}
_PAPER = {
    "steps": 1_000_000,
    "batch": 256,
    "replay_ratio": 256.0,
    "n_step": 1,
    "replay.capacity": 1_000_000,
    "replay.warmup": 10_000,
    "eval.every": 25_000,
}
_QUICK = {
    "steps": 200_000,
    "batch": 128,
    "replay_ratio": 32.0,
    "n_step": 3,
    "target_rate": 0.02,
    "network.hidden": [128, 128],
    "network.layer_norm": True,
    "network.output_gain": 0.1,
    "optimiser.lr": 1e-3,
    "optimiser.final_lr_share": 0.1,
    "policy.saturation_cost": 0.1,
    "entropy.temperature": 0.1,
    "exploration.scale": 0.4,
    "exploration.lowest_share": 0.25,
    "replay.capacity": 300_000,
    "replay.warmup": 2000,
    "eval.every": 20_000,
    "log.every": 2000,
}
_QUICK_VECTORS = {"value.scale": "auto", "network.normalise": "running"}

PENDULUM, LANDER, HARDCORE = "Pendulum-v*", "LunarLander*", "BipedalWalkerHardcore-v*"
WALKERS = ("BipedalWalker-v*", "*BulletEnv-v*")
MUJOCO = ("Ant-v*", "HalfCheetah-v*", "Hopper-v*", "Humanoid-v*", "Walker2d-v*")

# The discounted returns that a categorical critic has to hold.
_RETURNS = {
    PENDULUM: {"value.min": -1000.0, "value.max": 0.0},
    LANDER: {"value.min": -200.0, "value.max": 200.0},
    "*BulletEnv-v*": {"value.min": -50.0, "value.max": 400.0},
    **{game: {"value.min": -100.0, "value.max": 1500.0} for game in MUJOCO},
}
_SHORT = {"steps": 20_000, "eval.every": 2000, "log.every": 1000}

# By environment, after RL Baselines3 Zoo.
_ZOO = {"optimiser.lr": 7.3e-4, "network.hidden": [400, 300]}
_ZOO_WALKER = _ZOO | {"discount": 0.98, "target_rate": 0.02, "replay.capacity": 300_000}
_ZOO_FALLING = _ZOO | {"optimiser.final_lr_share": 0.0, "target_rate": 0.01}
PAPER = (
    Preset(_ALWAYS | _PAPER | _IMAGES, _ALWAYS | _PAPER, _RETURNS)
    .for_envs([PENDULUM], _SHORT | {"replay.warmup": 1000, "optimiser.lr": 1e-3})
    .for_envs([LANDER], _ZOO_FALLING | {"steps": 500_000})
    .for_envs([HARDCORE], _ZOO_FALLING | {"steps": 2_000_000})
    .for_envs(WALKERS, _ZOO_WALKER)
)
# A known environment only sets the length of the run, so that scores there hold for others too.
QUICK = (
    Preset(_ALWAYS | _QUICK | _IMAGES, _ALWAYS | _QUICK | _QUICK_VECTORS, _RETURNS)
    .for_envs([PENDULUM], _SHORT)
    .for_envs(WALKERS, {"steps": 300_000, "eval.every": 30_000})
    .for_envs([HARDCORE, *MUJOCO], {"steps": 1_000_000, "eval.every": 50_000})
)


def presets_of(rule: Mapping[str, Any], paper: Mapping[str, Any]) -> dict[str, Preset]:
    """Return the presets of the algorithm that `rule` defines, whose other values are `paper`."""
    return {"paper": PAPER.override({**rule, **paper}), "quick": QUICK.override(rule)}

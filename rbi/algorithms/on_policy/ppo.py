"""PPO (Schulman et al. 2017): several passes over each batch, with a clipped objective."""

from rbi.algorithms.on_policy.algorithm import OnPolicy
from rbi.algorithms.on_policy.settings import OnPolicySettings
from rbi.algorithms.registry import AlgorithmSpec, Preset

_ALWAYS = {
    "network.head_hidden": [],
    "network.orthogonal": True,
    "network.output_gain": 0.01,
    "optimiser.eps": 1e-5,
    "optimiser.final_lr_share": 0.0,
    "optimiser.max_grad_norm": 0.5,
}
_IMAGES = _ALWAYS | {"entropy_weight": 0.01, "env.stack": 4, "network.shared_torso": True}
_VECTORS = _ALWAYS | {
    "epochs": 10,
    "normalise_rewards": True,
    "eval_mode": "greedy",
    "network.hidden": [64, 64],
    "network.activation": "tanh",
    "network.normalise": "running",
    "reward.clip": 10.0,
}

_PAPER_IMAGES = _IMAGES | {
    "steps": 10_000_000,
    "clip_range": 0.1,
    "value_clip": 0.1,
    "network.hidden": [512],
    "optimiser.lr": 2.5e-4,
    "actors.count": 4,
    "actors.players": 2,
    "actors.chunk_steps": 128,
    "eval.every": 250_000,
    "log.every": 20_000,
}
_PAPER_VECTORS = _VECTORS | {
    "steps": 1_000_000,
    "batch": 2048,
    "minibatches": 32,
    "value_clip": 0.2,
    "optimiser.lr": 3e-4,
    "actors.count": 1,
    "actors.players": 1,
    "actors.chunk_steps": 2048,
    "eval.every": 50_000,
}
_QUICK_IMAGES = _IMAGES | {
    "steps": 1_000_000,
    "batch": 512,
    "max_policy_lag": 1,
    "network.convolutions": [[16, 4, 4], [32, 3, 2], [32, 4, 2]],
    "network.hidden": [256],
    "network.layer_norm": True,
    "network.normalise": "warmup",
    "network.pixel_gain": 8.0,
    "optimiser.lr": 7e-4,
    "actors.players": 8,
    "actors.chunk_steps": 32,
    "eval.every": 100_000,
}
_QUICK_VECTORS = _VECTORS | {
    "steps": 200_000,
    "batch": 1024,
    "optimiser.lr": 1e-3,
    "actors.players": 16,
    "actors.chunk_steps": 32,
    "eval.every": 20_000,
}

RECIPE = AlgorithmSpec(
    settings=OnPolicySettings,
    build=OnPolicy,
    presets={
        "paper": Preset(_PAPER_IMAGES, _PAPER_VECTORS),
        "quick": Preset(_QUICK_IMAGES, _QUICK_VECTORS),
    },
    action_kinds=("Discrete", "MultiDiscrete", "Box"),
)

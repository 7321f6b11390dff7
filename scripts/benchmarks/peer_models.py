"""The models of Stable-Baselines3, SBX and rl_games that peer_program.py times."""

import importlib
import tempfile
import time
from typing import Any

WARMUP = 1024
_PONG_DQN = {
    "buffer_size": 100_000,
    "learning_rate": 1e-4,
    "batch_size": 32,
    "target_update_interval": 1000,
    "train_freq": 4,
    "exploration_fraction": 0.1,
    "exploration_final_eps": 0.01,
}
_PONG_PPO = {"n_steps": 128, "n_epochs": 4, "batch_size": 256, "ent_coef": 0.01}
_PONG_PPO |= {"learning_rate": lambda left: 2.5e-4 * left, "clip_range": lambda left: 0.1 * left}  # type: ignore[dict-item]
ZOO: dict[tuple[str, str], tuple[int, int, dict[str, Any]]] = {
    ("dqn", "pong"): (10**7, 1, _PONG_DQN | {"learning_starts": 100_000}),
    ("ppo", "pong"): (10**7, 8, _PONG_PPO),
    ("sac", "Pendulum-v1"): (20_000, 1, {"learning_rate": 1e-3}),
    ("ppo", "CartPole-v1"): (
        *(100_000, 8),
        {"n_steps": 32, "batch_size": 256, "gae_lambda": 0.8, "gamma": 0.98, "n_epochs": 20}
        | {"learning_rate": lambda left: 1e-3 * left, "clip_range": lambda left: 0.2 * left},
    ),
    ("dqn", "CartPole-v1"): (
        *(50_000, 1),
        {"learning_rate": 2.3e-3, "batch_size": 64, "buffer_size": 100_000}
        | {"learning_starts": 1000, "target_update_interval": 10, "train_freq": 256}
        | {"gradient_steps": 128, "exploration_fraction": 0.16, "exploration_final_eps": 0.04}
        | {"policy_kwargs": {"net_arch": [256, 256]}},
    ),
}
"""The steps, the environments and the settings of RL Baselines3 Zoo 2.9."""
_SMALL = {"policy_kwargs": {"net_arch": [64, 64]}}
EQUAL: dict[tuple[str, str], tuple[int, dict[str, Any]]] = {
    ("dqn", "pong"): (1, _PONG_DQN | {"learning_starts": WARMUP}),
    ("ppo", "pong"): (8, _PONG_PPO),
    ("sac", "Pendulum-v1"): (1, {"learning_starts": WARMUP}),
    ("ppo", "CartPole-v1"): (1, _SMALL),
    ("dqn", "CartPole-v1"): (1, _SMALL | {"learning_starts": WARMUP, "train_freq": 4}),
}
"""The environments and the settings that runs.py gives rbi too. The rest are their defaults."""


def environments(game: str, count: int, seed: int = 0) -> Any:
    from stable_baselines3.common.env_util import make_atari_env, make_vec_env
    from stable_baselines3.common.vec_env import VecFrameStack

    if game == "CliffWalking-v1":  # It has no time limit of its own.
        return make_vec_env(game, count, seed, env_kwargs={"max_episode_steps": 1000})
    if game.startswith("minigrid:"):
        return make_vec_env(game, count, seed, wrapper_class=_flat_view)
    if game != "pong":
        return make_vec_env(game, count, seed)
    importlib.import_module("ale_py")
    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", count, seed=seed), 4)


def _flat_view(env: Any) -> Any:
    """Keep only MiniGrid's image, as a vector. It is too small for the default CNN."""
    from gymnasium.wrappers import FlattenObservation
    from minigrid.wrappers import ImgObsWrapper

    return FlattenObservation(ImgObsWrapper(env))


def model_of(
    library: str, algorithm: str, game: str, count: int, settings: dict[str, Any], seed: int = 0
) -> Any:
    """Build a model of `library`, which is stable_baselines3 or sbx."""
    kind = getattr(importlib.import_module(library), algorithm.upper())
    policy = "CnnPolicy" if game == "pong" else "MlpPolicy"
    return kind(policy, environments(game, count, seed), device="cpu", seed=seed, **settings)


def rl_games_pong(batches: int) -> list[float]:
    """Train rl_games' PPO on EnvPool with the Zoo's settings. Return when each batch was done."""
    from rl_games.common.algo_observer import DefaultAlgoObserver
    from rl_games.torch_runner import Runner

    times = []

    class Clock(DefaultAlgoObserver):  # type: ignore[misc]
        def after_print_stats(self, *_: object) -> None:
            times.append(time.perf_counter())

    layers = {"activation": "relu", "initializer": {"name": "default"}}
    convolutions = [
        {"filters": filters, "kernel_size": kernel, "strides": stride, "padding": 0}
        for filters, kernel, stride in ((32, 8, 4), (64, 4, 2), (64, 3, 1))
    ]
    network = {
        "name": "actor_critic",
        "separate": False,
        "space": {"discrete": None},
        "cnn": layers | {"type": "conv2d", "permute_input": False, "convs": convolutions},
        "mlp": layers | {"units": [512]},
    }
    config: dict[str, Any] = {"name": "pong", "env_name": "envpool", "device": "cpu"}
    config |= {"env_config": {"env_name": "Pong-v5", "env_type": "gymnasium"}}
    config |= {"num_actors": 8, "horizon_length": 128, "minibatch_size": 256, "mini_epochs": 4}
    config |= {"gamma": 0.99, "tau": 0.95, "e_clip": 0.1, "clip_value": True, "critic_coef": 1}
    config |= {"learning_rate": 2.5e-4, "lr_schedule": None, "entropy_coef": 0.01}
    config |= {"grad_norm": 0.5, "truncate_grads": True, "reward_shaper": {}}
    config |= {"normalize_advantage": True, "normalize_input": False, "max_epochs": batches}
    config |= {"mixed_precision": False, "torch_compile": False, "torch_threads": 2}
    names = {"algo": {"name": "a2c_discrete"}, "model": {"name": "discrete_a2c"}, "seed": 0}
    with tempfile.TemporaryDirectory() as folder:
        runner = Runner(Clock())
        runner.load(
            {"params": names | {"network": network, "config": config | {"train_dir": folder}}}
        )
        runner.run({"train": True})
    return times

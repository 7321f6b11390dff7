"""The program that runs in a peer's virtual environment. Usage: FUNCTION JSON_ARGUMENTS

For each line on stdin, it prints the function's next result as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import psutil
import torch

FRAME = (84, 84)
_STEPS_PER_ADD = 1000


def speed(name: str, start: int, end: int) -> Iterator[float]:
    """Yield the steps per second from step `start` to `end`, with the same warm-up as rbi's run."""
    model = _zoo_model(name, warmup=1024)
    model.learn(start)
    started = time.perf_counter()
    model.learn(end - start, reset_num_timesteps=False)
    yield (end - start) / (time.perf_counter() - started)


def scores(name: str, minutes: float) -> Iterator[tuple[list[float], int]]:
    """Train for `minutes` on the Zoo's schedules, and yield ten episodes' scores and the steps."""
    from stable_baselines3.common.evaluation import evaluate_policy

    model, deadline = _zoo_model(name, warmup=100_000), time.monotonic() + 60 * minutes
    model.learn(10**7, callback=lambda *_: time.monotonic() < deadline)
    episode_scores, _ = evaluate_policy(
        model, _pong(1), 10, deterministic=name == "dqn", return_episode_rewards=True
    )
    yield list(map(float, episode_scores)), model.num_timesteps


def cpprb(capacity: int, batch: int) -> Iterator[float]:
    """Yield the bytes per step and then the sampling rates of cpprb's most compact setup.

    That setup has no n-step returns, so it is allowed one-step transitions.
    """
    from cpprb import PrioritizedReplayBuffer

    fields = {"obs": {"shape": (*FRAME, 4), "dtype": np.uint8}, "act": {}, "rew": {}, "done": {}}
    stacks, before = _stacks(), _memory()
    buffer = PrioritizedReplayBuffer(
        capacity, fields, next_of="obs", stack_compress="obs", alpha=0.6
    )
    zeros, rng = np.zeros(_STEPS_PER_ADD), np.random.default_rng(0)
    for _ in range(capacity // _STEPS_PER_ADD):
        buffer.add(obs=stacks[:-1], next_obs=stacks[1:], act=zeros, rew=zeros, done=zeros)

    def cycle() -> None:
        buffer.update_priorities(buffer.sample(batch, 0.4)["indexes"], rng.random(batch) + 0.01)

    yield from _size_then_rates((_memory() - before) / capacity, cycle)


def torchrl(capacity: int, batch: int) -> Iterator[float]:
    """Yield the bytes per step and then the sampling rates of TorchRL's fastest setup.

    In that setup, frame stacks and n-step sums are computed when steps are written.
    """
    from tensordict import TensorDict
    from torchrl.data import LazyTensorStorage, TensorDictPrioritizedReplayBuffer

    stacks, zeros = torch.from_numpy(_stacks().copy()), torch.zeros(_STEPS_PER_ADD)
    fields = {"obs": stacks[:-1], "next_obs": stacks[1:], "act": zeros, "rew": zeros, "done": zeros}
    before = _memory()
    buffer = TensorDictPrioritizedReplayBuffer(
        alpha=0.6, beta=0.4, storage=LazyTensorStorage(capacity), batch_size=batch
    )
    for _ in range(capacity // _STEPS_PER_ADD):
        buffer.extend(TensorDict(fields, [_STEPS_PER_ADD]))

    def cycle() -> None:
        buffer.update_priority(buffer.sample()["index"], torch.rand(batch) + 0.01)

    yield from _size_then_rates((_memory() - before) / capacity, cycle)


def _size_then_rates(bytes_per_step: float, cycle: Callable[[], None]) -> Iterator[float]:
    from benchmarks.figures import rate

    torch.set_num_threads(1)
    yield bytes_per_step
    yield from iter(rate(cycle, 1), None)


def _stacks() -> Any:
    """Return stacks of random frames. Content is irrelevant to a buffer that does not compress."""
    frames = np.random.default_rng(0).integers(
        256, size=(_STEPS_PER_ADD + 4, *FRAME), dtype=np.uint8
    )
    return np.lib.stride_tricks.sliding_window_view(frames, 4, axis=0)


def _memory() -> int:
    return psutil.Process().memory_info().rss


def _pong(count: int) -> Any:
    import ale_py  # noqa: F401
    from stable_baselines3.common.env_util import make_atari_env
    from stable_baselines3.common.vec_env import VecFrameStack

    return VecFrameStack(make_atari_env("PongNoFrameskip-v4", count, seed=0), 4)


def _zoo_model(name: str, warmup: int) -> Any:
    """Build a model with the settings of RL Baselines3 Zoo 2.9, for Atari or for Pendulum."""
    from stable_baselines3 import DQN, PPO, SAC

    if name == "sac":
        return SAC("MlpPolicy", "Pendulum-v1", 1e-3, learning_starts=warmup, device="cpu", seed=0)
    if name == "dqn":
        return DQN(
            "CnnPolicy",
            _pong(1),
            buffer_size=100_000,
            learning_rate=1e-4,
            batch_size=32,
            learning_starts=warmup,
            target_update_interval=1000,
            train_freq=4,
            exploration_fraction=0.1,
            exploration_final_eps=0.01,
            device="cpu",
            seed=0,
        )
    return PPO(
        "CnnPolicy",
        _pong(8),
        n_steps=128,
        n_epochs=4,
        batch_size=256,
        learning_rate=lambda left: 2.5e-4 * left,
        clip_range=lambda left: 0.1 * left,
        vf_coef=0.5,
        ent_coef=0.01,
        device="cpu",
        seed=0,
    )


if __name__ == "__main__":
    sys.path.append(str(Path(__file__).parents[1]))
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print.
    results = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    for _ in sys.stdin:
        print(json.dumps(next(results)), file=replies, flush=True)

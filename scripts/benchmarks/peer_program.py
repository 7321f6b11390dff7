"""The program that runs in a peer's virtual environment. Usage: FUNCTION JSON_ARGUMENTS

For each line on stdin, it prints the function's next result as JSON.
"""

import json
import os
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
import psutil
import torch

from benchmarks.figures import rate
from benchmarks.peer_models import EQUAL, ZOO, environments, model_of, rl_games_pong

FRAME = (84, 84)
_STEPS_PER_ADD = 1000


def speed(library: str, algorithm: str, game: str, start: int, end: int) -> Iterator[float]:
    """Yield the steps per second from step `start` to `end`, with the settings of rbi's run."""
    if library == "rl_games":
        batch = 1024
        times = rl_games_pong(end // batch)
        yield (end - start) / (times[-1] - times[start // batch - 1])
    model = model_of(library, algorithm, game, *EQUAL[algorithm, game])
    model.learn(start)
    started = time.perf_counter()
    model.learn(end - start, reset_num_timesteps=False)
    yield (end - start) / (time.perf_counter() - started)


def solves(
    library: str, algorithm: str, game: str, threshold: float, every: int, episodes: int, seed: int
) -> Iterator[bool]:
    """Train with the Zoo's settings until an evaluation reaches `threshold`, or to their end."""
    from stable_baselines3.common.callbacks import EvalCallback, StopTrainingOnRewardThreshold

    steps, count, settings = ZOO[algorithm, game]
    evaluation = EvalCallback(
        environments(game, episodes, seed + 1000),
        callback_on_new_best=StopTrainingOnRewardThreshold(threshold),
        n_eval_episodes=episodes,
        eval_freq=every // count,
        verbose=0,
    )
    model_of(library, algorithm, game, count, settings, seed).learn(steps, evaluation)
    yield bool(evaluation.best_mean_reward >= threshold)


def scores(name: str, minutes: float) -> Iterator[tuple[list[float], int]]:
    """Train for `minutes` on the Zoo's schedules, and yield ten episodes' scores and the steps."""
    from stable_baselines3.common.evaluation import evaluate_policy

    steps, count, settings = ZOO[name, "pong"]
    model = model_of("stable_baselines3", name, "pong", count, settings)
    deadline = time.monotonic() + 60 * minutes
    model.learn(steps, callback=lambda *_: time.monotonic() < deadline)
    episode_scores, _ = evaluate_policy(
        model, environments("pong", 1), 10, deterministic=name == "dqn", return_episode_rewards=True
    )
    yield list(map(float, episode_scores)), model.num_timesteps


def default_score(
    game: str, algorithm: str, seed: int, seconds: float
) -> Iterator[tuple[float, int]]:
    """Train with the defaults for `seconds`, and yield the mean of 100 episodes and the steps."""
    from stable_baselines3.common.evaluation import evaluate_policy

    torch.set_num_threads(1)
    model = model_of("stable_baselines3", algorithm, game, 1, {}, seed)
    deadline = time.monotonic() + seconds

    def follow_the_clock(*_: int) -> None:
        model._current_progress_remaining = (deadline - time.monotonic()) / seconds

    # DQN's epsilon decays over a tenth of the run, whose steps are not known in advance.
    model._update_current_progress_remaining = follow_the_clock
    model.learn(10**9, callback=lambda *_: time.monotonic() < deadline)
    mean, _ = evaluate_policy(model, environments(game, 20, seed + 1000), 100)
    yield float(mean), model.num_timesteps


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


if __name__ == "__main__":
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(2, 1)  # The libraries print.
    results = globals()[sys.argv[1]](**json.loads(sys.argv[2]))
    for _ in sys.stdin:
        print(json.dumps(next(results)), file=replies, flush=True)

"""What a compiled step gains, and what an actor's step costs."""

import functools
import tempfile
import time
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode

from benchmarks.figures import Figure, interleaved, rate, speed_ratio
from benchmarks.peers import Peers
from benchmarks.pong import actor_chunks, actor_of, pong_config
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system.devices import torch_threads
from rbi.store.location import store_path, stores_root
from rbi.store.store import Store

_LEARNERS = [
    *((algorithm, "CartPole-v1") for algorithm in ("rbi", "ape", "r2d2", "ppo")),
    ("sac", "Pendulum-v1"),
    *((algorithm, "pong") for algorithm in ("rbi", "ape")),
]
_SIDE = 1024


def compiling(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Compare compiled updates with eager ones, for `quick` presets in float32 on one thread."""
    for algorithm, game in _LEARNERS:
        with torch_threads(1), ExitStack() as stack:
            updates = {str(on): _updater(stack, algorithm, game, on) for on in (True, False)}
            found = interleaved({name: rate(one, 1) for name, one in updates.items()}, 3 * rounds)
            measure = f"Compiled updates, `{algorithm}` on {game}"
            yield speed_ratio(
                measure, "Eager ones", found["True"], found["False"], None, "updates/s"
            )
            if (algorithm, game) == ("ape", "pong"):
                yield _share_of_peak(updates["True"], updates["False"], 3 * rounds)


def acting(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Divide an actor's time on CartPole between the policy, the environments, chunk and store."""
    for count in (1, 4, 16):
        with torch_threads(1):
            parts = [_microseconds_per_step(count) for _ in range(3 * rounds)]
        middle = sorted(parts, key=Counter.total)[len(parts) // 2]
        detail = ", ".join(f"{name} {value:.0f}" for name, value in middle.items())
        measure = f"Microseconds for a step of {count} environment(s), `dqn`"
        yield Figure(measure, "", [one.total() for one in parts], None, detail, True)


def _updater(stack: ExitStack, algorithm: str, game: str, compiles: bool) -> Callable[[], object]:
    """Return a function that updates on one batch, once its step has reached its final form."""
    values: dict[str, Any] = {"learner.compile": compiles, "learner.precision": "float32"}
    values |= {"max_policy_lag": 10**4} if algorithm == "ppo" else {"replay.warmup": 1000}
    setup = pong_config("quick", values | {"learner.prefetch": False}, algorithm, game)
    learner = stack.enter_context(closing(Learner(setup.config, setup.algorithm, setup.hardware)))
    chunks = actor_chunks(setup)
    while not learner.source.can_train:
        learner.add_chunk(next(chunks))
    batch, learner.updates = learner.source.sample(lambda _: None).batch, 1
    update = functools.partial(learner.trainer.update, batch, learner.progress)
    for _ in range(4):
        update()
        while learner.is_compiling:
            time.sleep(0.1)
    assert (learner.compiler.compiled_calls > 0) == compiles
    return update


def _share_of_peak(
    compiled: Callable[[], object], eager: Callable[[], object], rounds: int
) -> Figure:
    """Compare an update's arithmetic with the rate of large matrix products in either library."""
    with FlopCounterMode(display=False) as counter:
        eager()
    square, product_flops = torch.randn(_SIDE, _SIDE), 2 * _SIDE**3
    onednn = torch.ops.mkldnn._linear_pointwise
    candidates = {
        "update": rate(compiled, counter.get_total_flops()),
        "mkl": rate(lambda: square @ square, product_flops),
        "onednn": rate(lambda: onednn(square, square, None, "none", [], ""), product_flops),
    }
    update, *products = ([v / 1e9 for v in one] for one in interleaved(candidates, rounds).values())
    measure = "Arithmetic of `ape`'s `quick` update on Pong"
    return speed_ratio(measure, "Matrix products", update, [*map(max, *products)], None, "GFLOP/s")


def _microseconds_per_step(count: int, chunks: int = 50) -> Counter[str]:
    setup = pong_config("quick", {"actors.num_envs": count}, "dqn", "CartPole-v1")
    steps, spent = setup.config.run.actors.chunk_steps, Counter[str]()

    def timed(part: str, work: Callable[..., Any], *arguments: object) -> Any:
        started, result = time.perf_counter_ns(), work(*arguments)
        spent[part] += time.perf_counter_ns() - started
        return result

    with tempfile.TemporaryDirectory() as folder, actor_of(setup) as (actor, envs):
        store = Store(store_path(stores_root(None), Path(folder)))
        store.create()
        try:
            for _ in range(chunks):
                for _ in range(steps):
                    time_step = timed("environments", envs.step, timed("policy", actor.act))
                    timed("chunk", actor.observe, time_step)
                timed("store", store.send, "chunks", timed("chunk", actor.flush))
        finally:
            store.remove()
    return Counter({part: total // (1000 * chunks * steps) for part, total in spent.items()})

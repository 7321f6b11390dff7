"""The benchmark of an actor on a batched simulator."""

import tempfile
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from pathlib import Path

from benchmarks.figures import Figure, interleaved, rate, speed_ratio
from benchmarks.parts import SHORT_ROUNDS
from benchmarks.peers import Peers
from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.games import find_game
from rbi.runs.packing import unpack
from rbi.runtime.actor.worker import RolloutWorker
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.launch.setup import set_up
from rbi.runtime.learner.learner import Learner
from rbi.runtime.system.devices import torch_threads
from rbi.store.location import store_path, stores_root
from rbi.store.store import Store

GAME = "CartPole-v1"
TARGETS = {16: None, 64: None, 256: 5, 1024: 5}
"""The least speed-up for each number of environments. With few, the policy takes most time."""


def vector(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Compare one actor on CartPole's vector environment with one on as many single ones."""
    for algorithm in ("ppo", "ape"):
        for count, target in TARGETS.items():
            with ExitStack() as stack:
                stack.enter_context(torch_threads(1))
                candidates = {
                    name: actor_rate(algorithm, count, name == "batched", stack)
                    for name in ("batched", "single")
                }
                batched, single = interleaved(candidates, SHORT_ROUNDS * rounds).values()
            measure = f"One `{algorithm}` actor, {count:,} batched CartPoles"
            yield speed_ratio(measure, "As many single ones", batched, single, target, "steps/s")


def actor_rate(algorithm: str, count: int, batched: bool, stack: ExitStack) -> Callable[[], float]:
    """Return a function that times an untrained actor, up to its chunks' arrival in the store."""
    values = {"seed": 0, "env.vector": batched, "actors.num_envs": count}
    values |= {"replay.capacity": 10**6} if algorithm == "ape" else {}
    overrides = [Override(key, value, "benchmark") for key, value in values.items()]
    setup = set_up(new_config(algorithm, find_game(GAME), "quick", overrides))
    config = setup.config
    session = Session(algorithm=algorithm, game_id=GAME, config=config.values(), actors=1, launch=0)
    worker = stack.enter_context(closing(RolloutWorker(session, Role(name=ACTOR), 0, 0)))
    with closing(Learner(config, setup.algorithm, setup.hardware)) as learner:
        worker.actor.load(unpack(learner.weights()))
    folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
    store = Store(store_path(stores_root(None), folder))
    store.create()
    stack.callback(store.remove)

    def one_chunk() -> None:
        while (chunk := worker.step()) is None:
            pass
        store.discard("chunks", store.send("chunks", chunk))

    # A chunk has at least this many real steps. The steps that only reset are not among them.
    return rate(one_chunk, count * config.run.actors.chunk_steps)

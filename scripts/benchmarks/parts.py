"""Benchmarks of the actor, the learner and the replay buffer, each by itself."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import closing, contextmanager, nullcontext
from pathlib import Path

import numpy as np
import torch
from ale_py.vector_env import AtariVectorEnv

from benchmarks.figures import Figure, interleaved, rate, speed_ratio
from benchmarks.peers import Peers
from benchmarks.pong import chunks_for, pong_config
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.interfaces import OBSERVATION, Batch, BatchSpec, ReplayPlan
from rbi.networks.heads import DuelingHead
from rbi.networks.network import Network
from rbi.runtime.actor.worker import ActorWorker
from rbi.runtime.common.messages import ACTOR, Session
from rbi.runtime.common.weights import to_tensors
from rbi.runtime.learner.learner import Learner
from rbi.runtime.learner.replay_source import ReplaySource
from rbi.runtime.system.devices import actor_hardware, torch_threads
from rbi.store.location import store_path, stores_root
from rbi.store.store import Store

PRESETS = {"quick": "`quick` network", "paper": "Nature network"}
REPLAY_STEPS = 100_000
SHORT_ROUNDS = 3
"""How many rounds to run for each that was asked for, where a round takes only a second."""


def actor(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Compare one actor with bare environment steps and forward passes."""
    for preset, network in PRESETS.items():
        ours, bare = _actor_rates(preset, SHORT_ROUNDS * rounds).values()
        against = "AtariVectorEnv and a bare forward pass"
        yield speed_ratio(f"One actor, {network}", against, ours, bare, 0.85, "steps/s")


def learner(rounds: int, _peers: Peers) -> Iterator[Figure]:
    """Compare the learner with the same update on a batch that is already in memory.

    With a core to spare, decoding batches costs the learner nothing. With one core, all of it
    counts.
    """
    against = "The same update on a batch in memory"
    for cores, affinity in (("all cores", nullcontext), ("one core", _on_one_core)):
        for preset, network in PRESETS.items():
            with affinity():
                ours, bare = _learner_rates(preset, SHORT_ROUNDS * rounds).values()
            measure = f"Learner, {network}, {cores}"
            yield speed_ratio(measure, against, ours, bare, 0.85, "samples/s")


def replay(rounds: int, peers: Peers) -> Iterator[Figure]:
    """Compare the replay buffer with cpprb's and TorchRL's: 84x84 frames, stacks of 4, n = 3."""
    capacity, rng = REPLAY_STEPS // 2, np.random.default_rng(0)
    plan = ReplayPlan(capacity=capacity, priority_exponent=0.6)
    names = {"cpprb": "cpprb", "torchrl": "TorchRL"}
    for batch in (64, 512):
        ours = ReplayBuffer(BatchSpec(batch=batch, n_step=3, sampler="prioritised"), plan, 4, rng)
        for chunk in chunks_for("paper", capacity):
            ours.add(chunk)

        def cycle(replay: ReplayBuffer = ours) -> None:
            keys = replay.sample().keys
            replay.update_priorities(keys, rng.random(len(keys)) + 0.01)

        with (
            peers.serving("cpprb", capacity=capacity, batch=batch) as cpprb,
            peers.serving("torchrl", capacity=capacity, batch=batch) as torchrl,
        ):
            sizes = {"cpprb": cpprb(), "torchrl": torchrl()}
            candidates = {"rbi": rate(cycle, 1), "cpprb": cpprb, "torchrl": torchrl}
            found = interleaved(candidates, SHORT_ROUNDS * rounds)
        for peer, name in names.items():
            measure = f"Ready batches of {batch}"
            yield speed_ratio(measure, name, found["rbi"], found[peer], 1, "batches/s")
    bytes_per_step = ours.nbytes / ours.ring.steps
    for peer, name in names.items():
        detail = f"{bytes_per_step:,.0f} and {sizes[peer]:,.0f} bytes a step"
        yield Figure("Replay's memory", name, [bytes_per_step / sizes[peer]], 0.1, detail, True)


@contextmanager
def _on_one_core() -> Iterator[None]:
    """Pin this thread, and any threads that it starts meanwhile, to one core."""
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        yield
    finally:
        os.sched_setaffinity(0, allowed)


def _actor_rates(preset: str, rounds: int) -> dict[str, list[float]]:
    setup = pong_config(preset)
    config, run = setup.config, setup.config.run
    count, steps = run.actors.num_envs, run.actors.chunk_steps
    bare_envs = AtariVectorEnv(
        "pong",
        count,
        num_threads=1,
        stack_num=1,
        img_height=run.env.height,
        img_width=run.env.width,
    )
    bare_envs.reset(seed=0)
    actions, rng = setup.spaces.actions.size, np.random.default_rng(0)
    heads = {"q": lambda size, settings: DuelingHead(size, settings, actions)}
    hardware = actor_hardware(config, setup.spaces)
    network = Network(setup.spaces, run.env.stack, config.agent.network, heads, hardware)
    frames = torch.zeros(1, count, run.env.height, run.env.width, run.env.stack, dtype=torch.uint8)

    @torch.inference_mode()
    def bare() -> None:
        for _ in range(steps):
            network(network.prepare({OBSERVATION: frames}))
            bare_envs.step(rng.integers(actions, size=count))

    with tempfile.TemporaryDirectory() as folder, torch_threads(1):
        store = Store(store_path(stores_root(None), Path(folder)))
        store.create()
        store.put("weights", Learner(config, setup.algorithm, setup.hardware).weights())
        session = Session(
            algorithm="ape", game_id="pong", config=config.values(), actors=1, launch=0
        )
        slot = store.take_slot(ACTOR)
        assert slot is not None
        worker = ActorWorker(store, session, slot)

        def one_chunk() -> None:
            for _ in range(steps):
                assert worker.work()
            for name in store.waiting("chunks"):
                store.discard("chunks", name)

        try:
            size = count * steps
            return interleaved({"rbi": rate(one_chunk, size), "bare": rate(bare, size)}, rounds)
        finally:
            store.remove()


def _learner_rates(preset: str, rounds: int) -> dict[str, list[float]]:
    setup = pong_config(preset, {"replay.capacity": REPLAY_STEPS, "network.normalise": "warmup"})
    with closing(Learner(setup.config, setup.algorithm, setup.hardware)) as learner:
        source = learner.source
        assert isinstance(source, ReplaySource)
        for chunk in chunks_for(preset, REPLAY_STEPS):
            source.add(chunk, lag=0)
        learner.step()
        batch = Batch.from_fields(to_tensors(source.replay.sample().batch))
        size = setup.algorithm.batch_spec.batch

        def bare() -> None:
            source.wait_for_threads()
            learner.trainer.update(batch, learner.progress)
            learner.updates += 1

        with torch_threads(setup.threads):
            return interleaved({"rbi": rate(learner.step, size), "bare": rate(bare, size)}, rounds)

import numpy as np
import pytest
import torch

from rbi.algorithms.registry import CONTINUOUS, Q_LEARNERS
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.interfaces import ActionSpec
from rbi.runs.packing import unpack
from rbi.runtime.actor.actor import exploration_ranks
from rbi.runtime.common.seeds import env_seeds, generator
from tests.support.building import Bench

PACED = {"batch": 8, "replay_ratio": 2.0, "replay.warmup": 45}


def feed(learner, chunks):
    for chunk in chunks:
        assert learner.wants_chunk
        learner.add_chunk(chunk)
        while learner.source.can_train:
            learner.step()


def restored(bench, state, with_replay=True):
    held = bench.learner.source.replay.ring.chunks if with_replay else []
    twin = bench.new_learner()
    twin.restore(unpack(state), [(one.number, Chunk(one.data)) for one in held])
    return twin


@pytest.mark.parametrize("algorithm", Q_LEARNERS)
@pytest.mark.parametrize("optimiser, images", [("adam", True), ("rmsprop", False)])
def test_after_a_resume_the_next_updates_are_those_of_an_unstopped_learner(
    algorithm, optimiser, images
):
    values = {"replay.capacity": 250, "target_every": 7, "env.stack": 3, "steps": 1000}
    values |= {"optimiser.kind": optimiser, "network.normalise": "warmup"}
    assert_resumes_exactly(Bench(algorithm, PACED | values, images))


@pytest.mark.parametrize("algorithm", CONTINUOUS)
def test_so_are_those_of_an_actor_critic(algorithm):
    values = {"replay.capacity": 250, "replay.draw": "prioritised", "network.normalise": "min_max"}
    assert_resumes_exactly(Bench(algorithm, PACED | values, actions=ActionSpec(2, "Box")))


def assert_resumes_exactly(bench):
    feed(bench.learner, bench.chunks(12))
    state = bench.learner.state()
    # One after the other, since the learners of a process share torch's random numbers.
    unstopped = [bench.learner.step() for _ in range(10)]
    twin = restored(bench, state)

    assert [twin.step() for _ in range(10)] == unstopped
    found, expected = twin.trainer.state_dict(), bench.learner.trainer.state_dict()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_updates_keep_the_replay_ratio_from_the_end_of_the_warm_up():
    bench = Bench("ape", PACED | {"steps": 205})
    feed(bench.learner, bench.chunks(7))
    assert bench.learner.is_finished
    assert (bench.learner.steps, bench.learner.updates) == (205, (205 - 45) * 2 // 8)


def test_an_unpaced_learner_does_not_train_on_and_on_over_old_data():
    bench = Bench("ape", PACED | {"replay_ratio": 0})
    feed(bench.learner, bench.chunks(2))
    assert bench.learner.updates == 100


def test_without_its_replay_a_resumed_learner_warms_up_again(caplog):
    bench = Bench("ape", PACED)
    chunks = list(bench.chunks(6))
    feed(bench.learner, chunks[:4])
    twin = restored(bench, bench.learner.state(), with_replay=False)
    feed(twin, chunks[4:5])
    assert twin.updates == bench.learner.updates
    feed(twin, chunks[5:])
    assert twin.updates > bench.learner.updates
    assert "Replay holds 0 of the 120 steps" in caplog.text


def test_updates_that_keep_overflowing_end_the_run():
    bench = Bench("ape", PACED | {"reward.per_step": 1e30, "loss": "squared"})
    with pytest.raises(RbiError, match="keep giving NaN or infinity"):
        feed(bench.learner, bench.chunks(5))
    assert all(tensor.isfinite().all() for tensor in bench.learner.trainer.state_dict().values())


def test_more_actors_fill_the_ladder_in_evenly():
    ranks = np.concatenate([exploration_ranks(slot, 2) for slot in range(7)])
    assert sorted(16 * ranks) == [number for number in range(16) if number % 8]


def test_seeds_never_repeat():
    rngs = [
        generator(seed, purpose, launch, slot)
        for seed in (0, 1)
        for purpose in ("actor", "evaluation")
        for launch in (0, 1)
        for slot in (0, 1)
    ]
    assert len({seed for rng in rngs for seed in env_seeds(rng, 16)}) == 16 * 16

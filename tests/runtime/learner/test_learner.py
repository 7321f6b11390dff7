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
from tests.support.building import SHORT_SEQUENCES, Bench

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


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", Q_LEARNERS)
@pytest.mark.parametrize(
    "optimiser, images", [("adam", True), ("rmsprop", False), ("NAdam", False)]
)
def test_after_a_resume_the_next_updates_are_those_of_an_unstopped_learner(
    algorithm, optimiser, images
):
    values = {"replay.capacity": 250, "target_every": 7, "env.stack": 3, "steps": 1000}
    values |= {"optimiser.kind": optimiser, "network.normalise": "warmup"}
    values |= {"replay.lookahead": 3, "learner.prefetch": True} if images else {}
    values |= SHORT_SEQUENCES if algorithm in ("r2d2", "rbi_rnn") else {}
    assert_resumes_exactly(Bench(algorithm, PACED | values, images))


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", CONTINUOUS)
def test_so_are_those_of_an_actor_critic(algorithm):
    values = {"replay.capacity": 250, "replay.draw": "prioritised", "network.normalise": "min_max"}
    assert_resumes_exactly(Bench(algorithm, PACED | values, actions=ActionSpec(2, "Box")))


def assert_resumes_exactly(bench):
    feed(bench.learner, bench.chunks(12))
    # This drops steps from the buffer that the pending batches hold.
    bench.learner.add_chunk(next(bench.chunks(1, steps=40, first_stream=10)))
    state = bench.learner.state()
    # One after the other, since the learners of a process share torch's random numbers.
    unstopped = [bench.learner.step() for _ in range(10)]
    twin = restored(bench, state)

    assert [twin.step() for _ in range(10)] == unstopped
    found, expected = twin.trainer.state_dict(), bench.learner.trainer.state_dict()
    torch.testing.assert_close(found, expected, rtol=0, atol=0)


def test_a_resume_with_another_batch_size_drops_the_pending_batches():
    bench = Bench("ape", PACED | {"replay.lookahead": 3})
    feed(bench.learner, bench.chunks(3))
    resumed = Bench("ape", PACED | {"replay.lookahead": 3, "batch": 5}).learner
    chunks = [(one.number, Chunk(one.data)) for one in bench.learner.source.chunks]
    resumed.restore(unpack(bench.learner.state()), chunks)
    assert resumed.source.sample(lambda _: None).batch.action.shape[1] == 5


@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("rbi", {}),
        ("r2d2", SHORT_SEQUENCES),
        ("rainbow", {"random_shift": 2}),
        ("iqn", {"target_every": 1}),
        ("ape", {"network.normalise": "running"}),
    ],
)
def test_prefetching_changes_no_update(algorithm, values):
    def trained(prefetch):
        common = {"replay.lookahead": 3, "target_every": 7, "learner.prefetch": prefetch}
        bench = Bench(algorithm, PACED | {"replay_ratio": 8.0} | common | values, images=True)
        feed(bench.learner, bench.chunks(8))
        assert bench.learner.updates > 10
        return bench.learner.trainer.state_dict()

    torch.testing.assert_close(trained(True), trained(False), rtol=0, atol=0)


def test_only_batches_that_no_target_copy_precedes_are_preprocessed_early():
    values = {"replay.lookahead": 2, "target_every": 5, "learner.prefetch": True}
    values |= {"value.scale": "none", "network.normalise": "warmup"}
    bench = Bench("ape", PACED | values, images=True)
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
    update, early = bench.learner.trainer.update, []

    def spy(batch, *others):
        early.append(batch.preprocessed is not None)
        return update(batch, *others)

    bench.learner.trainer.update = spy
    for _ in range(10):
        bench.learner.step()
    assert early == [False, False, False, True, True] * 2


def test_prefetching_without_a_lookahead_gets_a_warning(caplog):
    Bench("ape", {"replay.lookahead": 0, "learner.prefetch": True})
    assert "learner.prefetch has no effect" in caplog.text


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
    bench = Bench("ape", PACED | {"reward.per_step": 1e30, "value.scale": "none"})
    with pytest.raises(RbiError, match="keep giving NaN or infinity"):
        feed(bench.learner, bench.chunks(5))
    assert all(tensor.isfinite().all() for tensor in bench.learner.trainer.state_dict().values())


def test_more_actors_fill_in_the_exploration_ranks_evenly():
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

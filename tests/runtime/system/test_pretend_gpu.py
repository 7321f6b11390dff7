"""Every algorithm on a pretended GPU. scripts/check_gpu.py does the same on a real one."""

from unittest import mock

import numpy as np
import pytest
import torch

from rbi.algorithms.registry import NAMES, ON_POLICY
from rbi.envs.games import probe_spaces
from rbi.errors import RbiError
from rbi.experience.blocks import CompressedStacks, decoded
from rbi.experience.chunk import Chunk
from rbi.interfaces import ActionSpec, Hardware
from rbi.runs.packing import unpack
from rbi.runtime.actor.worker import RolloutWorker
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.common.weights import to_arrays
from rbi.runtime.compilation import obstacles
from rbi.runtime.compilation.steps import Compiler
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.learner.device_transfer import make_transfer
from rbi.runtime.learner.learner import Learner
from tests.support.building import config_of
from tests.support.data import DOORS, doors_data
from tests.support.hooks import subclass
from tests.support.learners import small_bench, update
from tests.support.pretend_gpu import CUDA, DeviceError, pretend_gpu

ONCE_FOR_A_BATCH = {
    "Rollout.minibatches",
    "RunningMoments.add",
    "OnPolicyTrainer._normalised_rewards",
    "OnPolicyTrainer._update_normaliser",
    "update_metrics",
    "QLambda.train",
}
"""Where an on-policy update may wait for the GPU. None of them is in a gradient step."""


@pytest.fixture
def gpu():
    with pretend_gpu() as gpu:
        yield gpu


def waits_in_updates(gpu, bench):
    found, step = set(), bench.learner.step

    def watched():
        gpu.waits.clear()
        metrics = step()
        found.update(name.partition(".<locals>")[0] for name in gpu.waits)
        return metrics

    bench.learner.step = watched
    metrics = [update(bench) for _ in range(3)]
    assert metrics[-1]
    return found


@pytest.mark.parametrize("images", [False, True])
@pytest.mark.parametrize("algorithm", NAMES)
def test_it_acts_trains_and_resumes_without_waiting_in_a_gradient_step(gpu, algorithm, images):
    bench = small_bench(algorithm, {"random_shift": 1} if images else {}, images, device=CUDA)
    allowed = ONCE_FOR_A_BATCH if algorithm in (*ON_POLICY, "pqn") else set()
    assert waits_in_updates(gpu, bench) <= allowed
    assert all(values.is_cuda for values in bench.learner.trainer.state_dict().values())
    twin = bench.new_learner()
    twin.restore(unpack(bench.learner.state()), [])
    np.testing.assert_equal(*(unpack(one.weights()).arrays for one in (twin, bench.learner)))


@pytest.mark.parametrize(
    "algorithm, values, actions",
    [
        ("ape", {"optimiser.kind": "rmsprop", "munchausen.enabled": True}, ActionSpec(4)),
        ("ape", {"rnd.enabled": True}, ActionSpec(4)),
        ("ppo", {"rnd.enabled": True, "network.lstm": 8}, ActionSpec(4)),
        ("ppo", {"network.lstm": 8}, ActionSpec(5, "Mixed", (2, 2), limits=((-2.0, 1.0),))),
        ("r2d2", {"optimiser.kind": "RAdam"}, ActionSpec(4, "MultiDiscrete", (2, 2))),
        ("sac", {"policy.kind": "sde"}, ActionSpec(1, "Box")),
    ],
)
def test_options_mix_no_devices(gpu, algorithm, values, actions):
    bench = small_bench(algorithm, values, device=CUDA, actions=actions)
    assert [update(bench) for _ in range(3)][-1]


@pytest.mark.parametrize("algorithm", ["gail", "offline"])
def test_learning_from_data_mixes_no_devices(gpu, algorithm, tmp_path):
    data = doors_data(tmp_path / "data", [[0, 1, 1]] * 20, endless=True)
    values = {"data.path": str(data), "env.kwargs.endless": True, "batch": 16}
    config = config_of(algorithm, values, DOORS)
    built = config.build(probe_spaces(DOORS, config.run.env))
    learner = Learner(config, built, Hardware(CUDA, torch.float32))
    if algorithm == "gail":
        session = Session(
            algorithm="gail", game_id=DOORS, config=config.values(), actors=1, launch=0
        )
        worker = RolloutWorker(session, Role(name=ACTOR), slot=0, restarts=0)
        learner.add_chunk(Chunk(next(filter(None, iter(worker.step, 0)))))
    assert [learner.step() for _ in range(1 if algorithm == "gail" else 3)][-1]
    assert all(map(np.isfinite, learner.gauges().values()))


@pytest.mark.parametrize("algorithm", ["ape", "r2d2"])
def test_batches_arrive_unchanged(gpu, algorithm):
    bench = small_bench(algorithm, images=True)
    update(bench)
    batch, _ = bench.learner.source.replay.sample_compressed()
    arrived = make_transfer(CUDA, bench.algorithm.batch_spec, False).to_device(batch)()
    assert all(values.is_cuda for values in arrived.values())
    np.testing.assert_equal(to_arrays(arrived), decoded(batch))


@pytest.mark.parametrize("algorithm", ["rainbow", "rbi_rnn", "td3", "crossq", "ppo", "pqn"])
def test_a_cuda_graph_gives_the_eager_updates(gpu, algorithm):
    results = []
    for compiles in (False, True):
        values = {"learner.compile": compiles, "optimiser.lr": 2**-10}  # Exact in float32.
        bench = small_bench(algorithm, values, images=True, device=CUDA)
        metrics = [update(bench) for _ in range(12)]
        results.append((metrics, unpack(bench.learner.state()).arrays))
    assert bench.learner.compiler.compiled_calls >= 5
    torch.testing.assert_close(*results, rtol=1e-3, atol=1e-4)


def test_a_step_becomes_a_cuda_graph_by_default(gpu):
    bench = small_bench("ape", device=CUDA)
    for _ in range(5):
        update(bench)
    assert bench.learner.compiler.compiled_calls == 2


def copy_to_gpu():
    torch.tensor([2.0], device="cuda")


def empty_cache():
    torch.cuda.empty_cache()


@pytest.mark.parametrize("wait", [copy_to_gpu, empty_cache])
def test_a_step_that_waits_for_the_gpu_is_never_captured(gpu, caplog, wait):
    def step(values):
        wait()
        return values + 1

    caplog.set_level("INFO")
    compiled = (compiler := Compiler("auto", CUDA))(step)
    assert [compiled(torch.ones((), device=CUDA)).item() for _ in range(5)] == [2] * 5
    assert "waits for the GPU." in caplog.text and not compiler.compiled_calls
    assert gpu.sync_debug_mode == "default"


def test_a_capture_that_is_broken_off_names_the_remedy(gpu):
    def step(values):
        if gpu.is_capturing:
            copy_to_gpu()
        return values + 1

    compiled = Compiler("auto", CUDA)(step)
    with (
        mock.patch.object(obstacles, "is_users", return_value=False),
        pytest.raises(RbiError, match=r"waits for the GPU within.*learner\.compile = false"),
    ):
        for _ in range(3):
            compiled(torch.ones((), device=CUDA))


def trained_on_frames(algorithm, frames_on_gpu):
    """Train while a small replay buffer turns over, with a resume on the way."""
    values = {"learner.frames_on_gpu": frames_on_gpu, "replay.capacity": 150}
    bench = small_bench(algorithm, values | {"replay_ratio": 0.5}, images=True, device=CUDA)
    for _ in range(12):
        update(bench)
    state, stored = unpack(bench.learner.state()), bench.learner.source.chunks
    bench.learner = bench.new_learner()
    bench.learner.restore(state, [(one.number, Chunk(one.data)) for one in stored])
    for _ in range(12):
        update(bench)
    assert bench.learner.source.replay.ring.next_row > 2 * 150
    return unpack(bench.learner.state()).arrays


@pytest.mark.parametrize("algorithm", ["ape", "r2d2"])
def test_frames_on_the_gpu_change_no_result(gpu, algorithm):
    np.testing.assert_equal(*(trained_on_frames(algorithm, keeps) for keeps in (True, False)))


@pytest.mark.parametrize("spare, decodes", [(0, False), (-1, True)])
def test_batches_are_decompressed_only_if_the_frames_need_over_half_of_the_free_memory(
    gpu, caplog, spare, decodes
):
    bench = small_bench("ape", {"replay.capacity": 999}, images=True, device=CUDA)
    gpu.free_bytes = 2 * 1000 * next(bench.chunks(100)).specs["observation"].row_bytes + spare
    original = CompressedStacks.frames
    with mock.patch.object(CompressedStacks, "frames", autospec=True) as frames:
        frames.side_effect = original
        assert [update(bench) for _ in range(3)][-1]
    assert frames.called == decodes
    assert caplog.text.count("Lower replay.capacity") == decodes


@pytest.mark.parametrize(
    "fault, message",
    [
        (lambda loss: loss * torch.ones(loss.shape), "mixes devices in mul"),
        (lambda loss: loss + loss.detach().numpy().mean(), "to numpy"),
        (lambda loss: loss * torch.rand_like(loss).normal_(generator=torch.Generator()), "another"),
    ],
)
def test_a_planted_fault_is_caught(gpu, fault, message):
    faulty = reference_to(subclass("ape", loss=lambda self, steps: fault(steps.loss)))
    with pytest.raises(DeviceError, match=message):
        update(small_bench(faulty, base="ape", device=CUDA))


@pytest.mark.parametrize("read", [int, float, bool, torch.Tensor.item])
def test_a_planted_wait_is_counted(gpu, read):
    def loss(self, steps):
        return steps.loss + read(steps.valid.sum())

    bench = small_bench(reference_to(subclass("ape", loss=loss)), base="ape", device=CUDA)
    assert waits_in_updates(gpu, bench) == {"test_a_planted_wait_is_counted"}

"""The choice of a device, and results that come back late, as a GPU's do."""

import pytest
import torch

from rbi import train
from rbi.runs.packing import unpack
from rbi.runtime.learner.device_transfer import DeviceTransfer
from rbi.runtime.system import devices
from tests.support.building import Bench
from tests.support.commands import rbi

VALUES = {"batch": 8, "replay_ratio": 4.0, "replay.warmup": 30, "target_every": 3, "env.stack": 2}


def trained(values, updates=12, algorithm="ape"):
    bench = Bench(algorithm, VALUES | values, images=True)
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
    return bench.learner, [bench.learner.step() for _ in range(updates)]


def test_late_results_all_arrive_before_a_checkpoint(monkeypatch):
    _, prompt = trained({"replay.update_priorities": False})
    monkeypatch.setattr(DeviceTransfer, "lag", 2)
    assert trained({"replay.update_priorities": False})[1] == [{}, {}, *prompt[:-2]]

    learner, _ = trained({}, updates=1)
    before = learner.source.state().arrays["priorities"]
    assert (unpack(learner.state()).arrays["priorities"] != before).any()


def test_a_device_that_is_not_there_is_refused_for_actors_too(capsys):
    assert rbi("train ape demo CartPole-v1 --actor-device cuda:63") == 2
    assert "actors.device" in capsys.readouterr().err


@pytest.fixture(params=["The NVIDIA driver is too old", "CUDA error: no kernel image is available"])
def broken_gpu(request, monkeypatch):
    """Torch counts a GPU, and fails at the first use of it. The value is the remedy."""
    ones = torch.ones

    def fail(*_):
        raise RuntimeError(f"{request.param}\nFor debugging, consider...")

    def ones_on(*shape, **more):
        return fail() if str(more.get("device")).startswith("cuda") else ones(*shape, **more)

    monkeypatch.setattr(torch, "ones", ones_on)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_rng_state", fail)
    devices._default_device.cache_clear()
    yield "Update the driver" if "driver" in request.param else "that supports this card"
    devices._default_device.cache_clear()


def test_a_gpu_that_runs_no_kernel_is_refused_with_the_remedy(broken_gpu, capsys):
    assert rbi("train ape demo CartPole-v1 --device cuda") == 2
    assert broken_gpu in " ".join(capsys.readouterr().err.split())


@pytest.mark.parametrize("device", ["auto", "cpu"])
def test_beside_such_a_gpu_the_cpu_trains(broken_gpu, device, capsys):
    values = {"learner.device": device, "replay.warmup": 100, "eval.episodes": 1}
    run = train("ape", "CartPole-v1", values, steps=300, serial=True)
    warnings = " ".join("".join(capsys.readouterr()).split()).count(broken_gpu)
    assert (run.state, warnings) == ("finished", device == "auto")

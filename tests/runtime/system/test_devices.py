"""What the GPU path relies on, as far as a CPU can show it. scripts/check_gpu.py has the rest."""

import pytest
import torch

from rbi.interfaces import Progress
from rbi.runs.packing import unpack
from rbi.runtime.learner.device_transfer import DeviceTransfer
from tests.support.building import Bench, batch_of
from tests.support.commands import rbi

VALUES = {"batch": 8, "replay_ratio": 4.0, "replay.warmup": 30, "target_every": 3, "env.stack": 2}


class Readings(torch.overrides.TorchFunctionMode):
    """Records the calls that would have the host wait for a GPU."""

    WAITING = ("item", "tolist", "numpy", "cpu", "nonzero", "__bool__", "__int__", "__float__")

    def __enter__(self):
        self.names = set()
        return super().__enter__()

    def __torch_function__(self, function, types, args=(), kwargs=None):
        by_mask = function.__name__ == "__getitem__" and getattr(args[1], "dtype", 0) == torch.bool
        if by_mask or function.__name__ in self.WAITING:
            self.names.add(function.__name__)
        return function(*args, **(kwargs or {}))


def trained(values, updates=12, algorithm="ape"):
    bench = Bench(algorithm, VALUES | values, images=True)
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
    return bench.learner, [bench.learner.step() for _ in range(updates)]


@pytest.mark.parametrize("algorithm", ["ape", "rbi", "r2d2", "rbi_rnn"])
@pytest.mark.parametrize("optimiser", ["adam", "rmsprop"])
def test_an_update_never_reads_a_value_back(algorithm, optimiser):
    bench = Bench(algorithm, VALUES | {"optimiser.kind": optimiser, "random_shift": 1}, images=True)
    for chunk in bench.chunks(4):
        bench.learner.add_chunk(chunk)
    batch = batch_of(bench.learner.source.replay.sample().batch)
    with Readings() as readings:
        bench.learner.trainer.update(batch, Progress())
    # The optimiser's count of steps, and `first` in each run of an LSTM, are on the host.
    expected = {"__int__"} | ({"nonzero", "tolist"} if "first" in batch.inputs else set())
    assert readings.names - ({"item"} if optimiser == "rmsprop" else set()) == expected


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

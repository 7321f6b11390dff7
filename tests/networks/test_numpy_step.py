from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from torch import nn

from rbi.interfaces import MASK, ActionSpec, Hardware, ObservationSpec, Spaces
from rbi.networks.heads import DuelingHead, GaussianHead, Head
from rbi.networks.network import Network
from rbi.networks.numpy_step import NumpyStep
from rbi.networks.scaled_head import ScaledHead
from rbi.networks.settings import NetworkSettings
from rbi.ops.values import ValueTransform


def scaled_head(size, settings, eps=0.0):
    head = ScaledHead(DuelingHead(size, settings, 3), ValueTransform(eps))
    head.observe(torch.tensor([3.0]))
    return head


HEADS = {
    "logits": partial(Head, outputs=3),
    "q": partial(DuelingHead, outputs=3),
    "atoms": partial(DuelingHead, outputs=3, atoms=2),
    "scaled": scaled_head,
    "gaussian": partial(GaussianHead, outputs=2, log_std=-0.5),
}
STACK = 2


def network_of(heads=HEADS, dtype="float32", masked=False, **settings):
    """Return a network with random weights and statistics, and observations for it."""
    torch.manual_seed(0)
    rng = np.random.default_rng(0)
    actions = ActionSpec("Discrete", 3, masked=masked)
    spaces = Spaces({"obs": ObservationSpec((5,), dtype)}, actions)
    settings = NetworkSettings(**{"hidden": (8, 7), "head_hidden": (6,)} | settings)
    network = Network(spaces, STACK, settings, heads, Hardware(torch.device("cpu"), torch.float32))
    for parameter in network.parameters():
        nn.init.normal_(parameter, std=0.5)
    network.observe({"obs": rng.normal(100, 2, (50, 5))})
    obs = {"obs": rng.uniform(60, 140, (4, 5, STACK)).astype(dtype)}  # Some get clipped.
    return network, obs | {MASK: np.tile([[True], [False], [True]], (4, 1, STACK))}


@torch.inference_mode()
def ran_in_torch(network, obs, heads=None, step=None):
    """Check the step against the network's own, and return whether it called that."""
    expected, _ = network.step(obs, {}, heads)
    with mock.patch.object(network, "step", wraps=network.step) as torch_step:
        found, state = (step or NumpyStep(network))(obs, {}, heads)
    torch.testing.assert_close(found, expected, rtol=1e-4, atol=1e-4, equal_nan=True)
    assert state == {}
    return torch_step.called


@pytest.mark.parametrize("dtype", ["float32", "uint8"])
@pytest.mark.parametrize(
    "settings",
    [
        {},
        {"normalise": "running", "activation": "tanh"},
        {"normalise": "min_max", "layer_norm": True, "shared_torso": True},
        {"normalise": "warmup", "hidden": (), "head_hidden": ()},
    ],
)
def test_an_mlp_gives_torchs_outputs_without_torch(settings, dtype):
    assert not ran_in_torch(*network_of(dtype=dtype, **settings))


def test_masked_actions_need_no_torch_network_either():
    network, obs = network_of(masked=True)
    obs[MASK][0, :, -1] = False, True, True  # Only the newest mask of a stack counts.
    assert not ran_in_torch(network, obs)
    assert NumpyStep(network)(obs, {})[0]["q"][:2].argmin(dim=-1).tolist() == [0, 1]


def test_only_the_heads_asked_for_are_run():
    assert not ran_in_torch(*network_of(), heads=["gaussian"])


def test_an_overflow_shows_in_the_outputs_and_raises_no_warning(recwarn):
    network, obs = network_of(layer_norm=True)
    network.torso.hidden[0].weight.data[0, 0] = torch.inf

    assert not ran_in_torch(network, obs)
    assert not recwarn


class Doubled(nn.Linear):
    def forward(self, features):
        return 2 * super().forward(features)


@pytest.mark.parametrize(
    "change",
    [
        lambda layers: layers.append(nn.ELU()),
        lambda layers: layers.append(Doubled(7, 7)),
        lambda layers: layers.append(nn.Linear(7, 7, bias=False)),
        lambda layers: nn.utils.parametrizations.weight_norm(layers[0]),
        lambda layers: layers[0].register_forward_hook(lambda _, __, output: -output),
        lambda layers: layers[0].register_forward_pre_hook(lambda _, inputs: -inputs[0]),
        lambda layers: setattr(layers[1], "forward", torch.sin),
    ],
)
def test_layers_that_a_user_has_changed_run_in_torch(change):
    network, obs = network_of()
    change(network.torso.hidden)

    assert ran_in_torch(network, obs)


def test_a_hook_on_any_module_takes_effect_whenever_it_is_registered():
    network, obs = network_of()
    step = NumpyStep(network)

    for module in network.modules():
        with module.register_forward_hook(lambda *_: None):
            assert ran_in_torch(network, obs, step=step)
        assert not ran_in_torch(network, obs, step=step)


def test_a_patched_network_runs_in_torch():
    network, obs = network_of()
    network.forward = partial(Network.forward, network)

    assert ran_in_torch(network, obs)


@pytest.mark.parametrize("normalise", ["running", "min_max"])
def test_loaded_weights_and_statistics_take_effect(normalise):
    network, obs = network_of(normalise=normalise)
    step = NumpyStep(network)
    network.load_state_dict({name: 2 * one for name, one in network.state_dict().items()})
    step.read_statistics()

    assert not ran_in_torch(network, obs, step=step)


@pytest.mark.parametrize(
    "arguments",
    [
        {"heads": {"q": partial(Head, outputs=3, noise=0.5)}},
        {"heads": {"q": partial(scaled_head, eps=1e-3)}},
        {"hidden": (300, 300), "normalise": "running"},
    ],
)
def test_noise_value_rescaling_and_large_layers_run_in_torch(arguments):
    assert ran_in_torch(*network_of(**arguments))

"""Networks written out again in float64, for tests that check an update term by term."""

import numpy as np
import pytest
import torch

SGD = {
    "optimiser.kind": "SGD",
    "optimiser.lr": 0.5,
    "optimiser.final_lr_share": 1.0,
    "optimiser.max_grad_norm": 0.0,
    "optimiser.weight_decay": 0.0,
    "network.hidden": [6],
    "network.head_hidden": [],
    "network.layer_norm": False,
    "network.activation": "tanh",
}
"""Settings under which an update moves each weight by exactly -0.5 times its gradient."""


def randomised(trainer, scale=0.5):
    """Give all of a trainer's networks different random weights, and return its state."""
    state, generator = dict(trainer.state_dict()), torch.Generator().manual_seed(0)
    for name, values in state.items():
        if name.rpartition(".")[2].startswith(("weight", "bias")) and "optimiser" not in name:
            state[name] = scale * torch.randn(values.shape, generator=generator)
    trainer.load_state_dict(state)
    return {name: values.clone() for name, values in trainer.state_dict().items()}


class Weights:
    """The part of a state dict under one prefix, in float64 and ready for autograd."""

    def __init__(self, state, prefix):
        self.prefix = prefix
        self.tensors = {
            name.removeprefix(prefix): values.double().requires_grad_()
            for name, values in state.items()
            if name.startswith(prefix)
        }

    def __contains__(self, name):
        return name in self.tensors

    def __getitem__(self, name):
        return self.tensors[name]

    def linear(self, name, x):
        return self[f"{name}.weight"] @ x + self[f"{name}.bias"]

    def normalised(self, observation):
        """A stacked vector observation [D, 1] as the network's input [D]."""
        x = torch.as_tensor(observation).double().flatten()
        if "inputs.0.moments.mean" not in self:
            return x
        mean, variance = (self[f"inputs.0.moments.{n}"].detach() for n in ("mean", "variance"))
        return ((x - mean) / variance.sqrt()).clamp(-10, 10)

    def assert_descended(self, loss, state_after):
        """Check that an `SGD` update took one step down `loss`. Return the gradient's norm."""
        weights = list(self.tensors.values())
        gradients = torch.autograd.grad(loss, weights, allow_unused=True, retain_graph=True)
        squares = 0.0
        for (name, before), gradient in zip(self.tensors.items(), gradients, strict=True):
            if gradient is not None:
                step = (before.detach() - state_after[self.prefix + name]) / SGD["optimiser.lr"]
                np.testing.assert_allclose(step, gradient, rtol=2e-3, atol=2e-5, err_msg=name)
                squares += gradient.square().sum().item()
        assert squares > 0
        return squares**0.5


def mean(values):
    return sum(values) / len(values)


def assert_metrics(metrics, expected):
    """Check that an update logged exactly the expected metrics, each with its value."""
    assert not any(values.requires_grad for values in metrics.values())
    found = {name: values.item() for name, values in metrics.items()}
    wanted = {name: torch.as_tensor(value).item() for name, value in expected.items()}
    assert found == pytest.approx(wanted, rel=1e-3, abs=2e-5)

"""Runs a small network's step in NumPy, which starts each operation much sooner than torch.

Only MLPs on one vector have a NumPy form. Every other network runs in torch.
"""

import functools
from collections.abc import Callable, Collection
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from rbi.interfaces import MASK, Array, Arrays
from rbi.networks.encoders import Encoder
from rbi.networks.heads import DuelingHead, GaussianHead, Head
from rbi.networks.inputs import CLIP, Input
from rbi.networks.network import Network, named_outputs
from rbi.networks.scaled_head import ScaledHead

_Function = Callable[[Array], Any]
"""It returns an array, or for a head with several outputs a dict of them."""
_MOST_PRODUCTS = 2**18
"""The multiply-adds of one layer up to which NumPy is the quicker, and starts no threads."""


class _NoNumpyFormError(Exception):
    """A module has to run in torch."""


class NumpyStep:
    """Does what `Network.step` does, in NumPy where it can. It shares the network's weights."""

    def __init__(self, network: Network) -> None:
        self._network, self._most_envs = network, 0
        is_plain = not (network.cores or network.gives_features)
        on_cpu = network.hardware.device.type == "cpu" and network.hardware.dtype == torch.float32
        is_patched = any("forward" in vars(module) for module in network.modules())
        if is_patched or not (is_plain and on_cpu and len(network.inputs) == 1):
            return
        try:
            self._input = _numpy_form(network.inputs[0])
            self._torsos = {name: _numpy_form(torso) for name, torso in network.torsos.items()}
            self._heads = {name: _numpy_form(head) for name, head in network.heads.items()}
        except _NoNumpyFormError:
            return
        (self._name,) = network.input_shapes
        self._most_envs = _MOST_PRODUCTS // max(one.numel() for one in network.parameters())
        # These dicts also show the hooks that are registered later.
        self._hooks = [
            hooks
            for module in network.modules()
            for hooks in (module._forward_hooks, module._forward_pre_hooks)
        ]

    def read_statistics(self) -> None:
        """Take up the input's statistics, after weights were loaded into the network."""
        if self._most_envs:
            self._input = _numpy_form(self._network.inputs[0])

    def __call__(
        self, obs: Arrays, state: Arrays, heads: Collection[str] | None = None
    ) -> tuple[dict[str, Tensor], Arrays]:
        if not self._most_envs or len(obs[self._name]) > self._most_envs or any(self._hooks):
            return self._network.step(obs, state, heads)
        features, outputs = {}, dict[str, Array]()
        with np.errstate(all="ignore"):  # As in torch, an overflow shows in the outputs.
            vector = self._input(obs[self._name])
            for head in heads or self._heads:
                if (torso := self._network.torso_of[head]) not in features:
                    features[torso] = self._torsos[torso](vector)
                outputs |= named_outputs(head, self._heads[head](features[torso]))
        tensors = {name: torch.from_numpy(values) for name, values in outputs.items()}
        if self._network.spaces.actions.masked:
            tensors = self._network.masked(tensors, torch.from_numpy(obs[MASK]))
        return tensors, {}


def _numpy_form(module: nn.Module) -> _Function:
    """Return a module's `forward` as a function of arrays [E, ...]."""
    if type(module) not in _FORMS:  # A subclass may compute anything.
        raise _NoNumpyFormError
    return _FORMS[type(module)](module)


def _array(tensor: Tensor | None) -> Array:
    if tensor is None:
        raise _NoNumpyFormError
    return tensor.detach().numpy()


def _in_turn(*modules: nn.Module) -> _Function:
    functions = [_numpy_form(module) for module in modules]

    def forward(values: Array) -> Array:
        for function in functions:
            values = function(values)
        return values

    return forward


def _input(part: Input) -> _Function:
    if part.is_image:
        raise _NoNumpyFormError
    if part.moments is None:
        return lambda raw: raw.reshape(len(raw), -1).astype(np.float32)
    mean, spread = _array(part.moments.mean)[:, None], _array(part.moments.spread)[:, None]

    def forward(raw: Array) -> Array:
        vector = ((raw.astype(np.float32) - mean) / spread).reshape(len(raw), -1)
        return np.minimum(np.maximum(vector, -CLIP), CLIP)

    return forward


def _encoder(encoder: Encoder) -> _Function:
    if not encoder.is_plain_vector:
        raise _NoNumpyFormError
    return _numpy_form(encoder.hidden)


def _linear(layer: nn.Linear) -> _Function:
    weight, bias = _array(layer.weight).T, _array(layer.bias)
    return lambda values: values.dot(weight) + bias


def _layer_norm(layer: nn.LayerNorm) -> _Function:
    weight, bias = _array(layer.weight), _array(layer.bias)
    mean_of = np.full((len(weight), 1), 1 / len(weight), np.float32)  # Quicker than `mean`.

    def forward(values: Array) -> Array:
        centred = values - values.dot(mean_of)
        return centred / np.sqrt(np.square(centred).dot(mean_of) + layer.eps) * weight + bias

    return forward


def _dueling(head: DuelingHead) -> _Function:
    value_of, advantage_of = _numpy_form(head.value), _numpy_form(head.advantage)

    def forward(features: Array) -> Array:
        value = value_of(features)[:, None]
        advantage = advantage_of(features).reshape(len(value), -1, value.shape[-1])
        return (value + advantage - advantage.mean(axis=1, keepdims=True)).reshape(len(value), -1)

    return forward


def _gaussian(head: GaussianHead) -> _Function:
    mean_of, log_std = _numpy_form(head.mean), _array(head.log_std)[None]
    return lambda values: np.concatenate([mean_of(values), log_std.repeat(len(values), 0)], axis=1)


def _scaled(head: ScaledHead) -> _Function:
    if head.transform.eps:
        raise _NoNumpyFormError
    body, scale = _numpy_form(head.body), _array(head.scale)

    def forward(features: Array) -> Arrays:
        values = body(features)
        return {"": scale * values, "scale": scale.repeat(len(values)), "unscaled": values}

    return forward


_FORMS: dict[type, Callable[[Any], _Function]] = {
    Input: _input,
    Encoder: _encoder,
    nn.Sequential: lambda layers: _in_turn(*layers),
    nn.Linear: _linear,
    nn.LayerNorm: _layer_norm,
    nn.ReLU: lambda _: functools.partial(np.maximum, 0),
    nn.Tanh: lambda _: np.tanh,
    Head: lambda head: _in_turn(head.hidden, head.output),
    DuelingHead: _dueling,
    GaussianHead: _gaussian,
    ScaledHead: _scaled,
}

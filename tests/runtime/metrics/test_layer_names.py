"""The names of TensorBoard's histograms."""

import pytest

from rbi.interfaces import ActionSpec
from rbi.runtime.metrics.layer_names import readable_names
from tests.support.building import Bench

RESNET = {"network.encoder": "impala", "network.impala_channels": [4], "network.convolutions": []}


@pytest.mark.parametrize(
    "algorithm, values, expected",
    [
        (
            "r2d2",
            {},
            [
                "encoder/conv1/weight",
                "encoder/dense1/bias",
                "encoder/norm1/weight",
                "lstm/weight_hh_l0",
                "q_head/value/output/weight",
            ],
        ),
        ("ppo", {}, ["logits_encoder/conv1/weight", "value_head/output/bias", "normaliser/mean"]),
        ("btr", RESNET, ["encoder/conv5/weight"]),
        ("sac", {}, ["actor/gaussian_head/output/weight"]),
    ],
)
def test_layers_are_named_by_their_kind_and_number(algorithm, values, expected):
    actions = ActionSpec(2, "Box" if algorithm == "sac" else "Discrete")
    weights = Bench(algorithm, values, images=True, actions=actions).learner.trainer.weights()
    names = readable_names({name: tensor.ndim for name, tensor in weights.items()})
    assert set(expected) <= set(names.values())
    assert len(set(names.values())) == len(weights)

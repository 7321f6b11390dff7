"""Whole trainers, on a task whose distribution of returns is known."""

import numpy as np
import pytest
import torch
from scipy.stats import norm

from rbi.interfaces import Batch, Progress
from rbi.networks.value_heads import ImplicitHead
from tests.support.building import Bench

BATCH, UPDATES = 256, 1000
FIRST, LAST = 0.0, 1.0
"""Observations. The first pays 1 and leads to the last, which pays a Gaussian reward and ends."""
LAST_REWARD = norm(2, 1)
FIRST_RETURN = norm(1 + 0.5 * 2, 0.5 * 1)


def random_batch(rng):
    is_last = np.arange(BATCH) % 2 == 1
    obs = np.stack([np.where(is_last, LAST, FIRST), np.full(BATCH, LAST)])
    steps = {
        "action": rng.integers(4, size=BATCH),
        "reward": np.where(is_last, LAST_REWARD.rvs(BATCH, rng), 1).astype(np.float32),
        "terminated": is_last,
        "life_lost": np.zeros(BATCH, bool),
        "valid": np.ones(BATCH, bool),
        "pi": np.full((BATCH, 4), 0.25, np.float32),
    }
    batch = {name: torch.tensor(np.stack([values] * 2)) for name, values in steps.items()}
    observation = torch.tensor(obs, dtype=torch.float32)[..., None, None]
    return Batch.from_fields(batch | {"observation": observation, "weight": torch.ones(BATCH)})


def learnt_outputs(algorithm, values):
    """At the first and the last observation, each [2, A, ...]."""
    plain = {"n_step": 1, "discount": 0.5, "target_every": 20, "optimiser.lr": 0.02}
    plain |= {"network.hidden": [32], "network.layer_norm": False, "value.huber": 0}
    trainer, rng = Bench(algorithm, plain | values).learner.trainer, np.random.default_rng(0)
    for update in range(UPDATES):
        trainer.update(random_batch(rng), Progress(updates=update, fraction=update / UPDATES))
    with torch.no_grad():
        outputs = trainer._online({"observation": torch.tensor([[[FIRST], [LAST]]])})
    return {name: values[0].numpy() for name, values in outputs.items()}


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, values",
    [
        ("qr", {}),
        ("iqn", {}),
        ("rbi", {"value.kind": "quantile"}),
        ("qr", {"rescale_values": True}),
    ],
)
def test_quantile_heads_recover_the_distribution(algorithm, values):
    atoms = learnt_outputs(algorithm, values | {"value.atoms": 8})["q/atoms"]
    fractions = (np.arange(8) + 0.5) / 8
    expected = np.array([FIRST_RETURN.ppf(fractions), LAST_REWARD.ppf(fractions)])
    if values.get("rescale_values"):
        expected = np.sign(expected) * (np.sqrt(np.abs(expected) + 1) - 1) + 1e-3 * expected
    np.testing.assert_allclose(atoms, np.broadcast_to(expected[:, None], atoms.shape), atol=0.15)


@pytest.mark.slow
def test_a_categorical_head_recovers_the_distribution():
    outputs = learnt_outputs("c51", {"value.min": -2, "value.max": 6, "value.atoms": 33})
    below = torch.tensor(outputs["q/logits"]).softmax(dim=-1).cumsum(dim=-1)
    edges = np.linspace(-2, 6, 33) + 0.125
    expected = np.array([FIRST_RETURN.cdf(edges), LAST_REWARD.cdf(edges)])
    np.testing.assert_allclose(below, np.broadcast_to(expected[:, None], below.shape), atol=0.04)
    np.testing.assert_allclose(outputs["q"], 2, atol=0.06)


def test_an_implicit_head_starts_without_a_spread():
    head = ImplicitHead(torch.nn.Linear(4, 2), lambda returns: returns.mean, 8, 4)
    atoms = head(torch.randn(1, 3, 4))["atoms"]
    torch.testing.assert_close(atoms, atoms[..., :1].expand_as(atoms))

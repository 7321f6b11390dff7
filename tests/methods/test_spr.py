"""SPR's loss against its equations, and SR-SPR's resets."""

import numpy as np
import pytest
import torch
from scipy.signal import correlate

from rbi.errors import RbiError
from rbi.interfaces import Progress
from rbi.methods.spr import Transition
from tests.support.building import Bench, batch_of
from tests.support.oracle import Weights
from tests.support.q_oracle import Oracle, assert_update, filled

PLAIN = {"network.hidden": [5, 6], "noisy": False, "value.kind": "scalar"}
PLAIN |= {"spr.jumps": 5, "spr.weight": 1.5}
HIDDEN = "torsos.shared.hidden"


def rescaled(x):
    return (x - x.min()) / (x.max() - x.min() + 1e-5)


class Spr(Oracle):
    def __init__(self, config, state, batch):
        super().__init__(config, state, batch)
        self.own = Weights(state, "own.spr.")
        self.trained.append(self.own)

    def hidden(self, weights, name, x):
        return weights.linear(f"{HIDDEN}.3", self.latent(weights, x)).tanh()

    def latent(self, weights, x):
        return rescaled(weights.linear(f"{HIDDEN}.0", x).tanh())

    def convolved(self, number, x):
        name = f"transition.layers.{number}"
        return (self.own[f"{name}.weight"][..., 0, 0] @ x + self.own[f"{name}.bias"]).relu()

    def steps(self, b):
        (terms,), batch = super().steps(b), self.batch
        inputs = [self.online.normalised(one) for one in batch["observation"][:, b]]
        latent, error = self.latent(self.online, inputs[0]), 0
        for t in np.flatnonzero(batch["valid"][:5, b].cumprod()):
            action = torch.eye(4)[batch["action"][t, b]]
            latent = rescaled(self.convolved(2, self.convolved(0, torch.cat([latent, action]))))
            predicted = self.own.linear("predictor", self.online.linear(f"{HIDDEN}.3", latent))
            real = self.target.linear(f"{HIDDEN}.3", self.latent(self.target, inputs[t + 1]))
            error = error + (2 - 2 * torch.cosine_similarity(predicted, real.detach(), dim=0)) / 5
        yield terms | {"spr/error": error, "loss/q": terms["loss/q"] + 1.5 * error}


def test_the_update_is_that_of_the_equations():
    assert_update("spr", PLAIN, Spr)


def test_the_transition_model_convolves_the_map_with_planes_of_the_action():
    torch.manual_seed(0)
    model, latent = Transition((4, 5, 2), actions=3), torch.rand(4, 5, 2)
    maps = np.concatenate([latent.permute(2, 0, 1), np.eye(3)[1, :, None, None] * np.ones((4, 5))])
    for layer in model.layers[::2]:
        padded = np.pad(maps, [(0, 0), (1, 1), (1, 1)])
        sums = [correlate(padded, one, "valid")[0] for one in layer.weight.detach().numpy()]
        maps = np.maximum(sums + layer.bias.detach().numpy()[:, None, None], 0)
    found = model(latent.view(1, 1, -1), torch.tensor([[1]])).detach().view(4, 5, 2)
    np.testing.assert_allclose(found, rescaled(maps).transpose(1, 2, 0), atol=1e-4)


def changed_by_update(values, progress):
    """The trainer's state before and after an update that takes no gradient step to speak of."""
    bench, state, batch = filled("spr", PLAIN | {"optimiser.lr": 1e-30} | values)
    trainer = bench.learner.trainer
    state = {name: 1000 + v if name.endswith("bias") else v for name, v in state.items()}
    trainer.load_state_dict(state)
    trainer.update(batch_of(batch), progress)
    return state, trainer.state_dict()


@pytest.mark.parametrize(
    "updates, fraction, is_reset",
    [(9, 0.1, True), (19, 0.66, True), (10, 0.1, False), (19, 0.67, False)],
)
def test_a_reset_shrinks_the_encoder_and_renews_the_rest(updates, fraction, is_reset):
    values = {"spr.reset_every": 10, "spr.keep": 0.7, "target_every": 1000}
    before, after = changed_by_update(values, Progress(updates=updates, fraction=fraction))
    for name in filter(lambda name: name.endswith("bias"), before):
        kept = 0.7 if f"{HIDDEN}.0" in name or "transition" in name else 0
        expected = (kept if is_reset else 1) * before[name]
        np.testing.assert_allclose(after[name], expected, atol=1, err_msg=name)


def test_the_target_network_follows_at_its_rate():
    before, after = changed_by_update({"spr.target_rate": 0.25}, Progress(updates=1))
    name = f"{HIDDEN}.0.weight"
    expected = 0.75 * before[f"target.{name}"] + 0.25 * before[f"online.{name}"]
    torch.testing.assert_close(after[f"target.{name}"], expected)


@pytest.mark.parametrize("images, shape", [(True, (4, 8, 3, 3)), (False, (1, 5, 1, 1))])
def test_the_latent_is_the_last_map_and_the_projection_is_noisy(images, shape):
    state = Bench("spr", images=images).learner.trainer.state_dict()
    assert state["own.spr.transition.layers.0.weight"].shape == shape
    assert f"online.{HIDDEN}.1.weight_sigma" in state


def test_it_needs_a_dense_layer():
    with pytest.raises(RbiError, match="Give it a layer"):
        Bench("spr", {"network.hidden": []})

"""Random network distillation against its equations, on a Q-learner and on PPO."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rbi.interfaces import Progress
from rbi.methods.rnd import discounted_sums
from tests.support.building import Bench, batch_of, config_of
from tests.support.oracle import SGD, Weights, assert_metrics, mean, randomised
from tests.support.q_oracle import Oracle, assert_update, filled

WEIGHT, GAMMA = 0.3, 0.8
ON = {"enabled": True, "weight": WEIGHT, "discount": GAMMA, "width": 3, "train_share": 1.0}
ON = {f"rnd.{name}": value for name, value in ON.items()}


class Distillation:
    """The bonus and the predictor's error for the valid steps (t, b) of a first batch."""

    def __init__(self, state, batch, count):
        self.predictor = Weights(state, "own.rnd.predictor.")
        self.random = Weights(state, "own.rnd.random.")
        valid = batch["valid"][:count]
        frames = {(t, b): batch["observation"][t + 1, b].item() for t, b in np.argwhere(valid)}
        centre, spread = np.mean([*frames.values()]), np.std([*frames.values()])
        self.error = {at: self.squared_error((x - centre) / spread) for at, x in frames.items()}
        raw = {at: 0.5 * error.sum().item() for at, error in self.error.items()}
        sums = []
        for b in range(valid.shape[1]):
            total = np.mean([*raw.values()]) / (1 - GAMMA)
            for t in np.flatnonzero(valid[:, b]):
                total = GAMMA * total + raw[t, b]
                sums.append(total)
        self.bonus = {at: value / np.std(sums) for at, value in raw.items()}

    def squared_error(self, x):
        f, g = (
            net.linear("1", net.linear("0.hidden.0", torch.tensor([x]).double()).tanh())
            for net in (self.predictor, self.random)
        )
        f = self.predictor.linear("5", self.predictor.linear("3", f.relu()).relu())
        return (f - g.detach()) ** 2


class ApeXWithRnd(Oracle):
    def __init__(self, config, state, batch):
        super().__init__(config, state, batch)
        self.rnd = Distillation(state, batch, config["n_step"])
        self.trained.append(self.rnd.predictor)

    def bonus_values(self, weights, t, b):
        return weights.linear("heads.bonus.output", self.features(weights, "shared", 0, b)[t])

    def next_action(self, q, t, b):
        return (q + WEIGHT * self.bonus_values(self.online, t, b)).argmax()

    def next_value(self, online, target, t, b):
        return target[0][self.next_action(online[0], t, b)].item()

    def steps(self, b):
        (terms,), (_, discount, end) = super().steps(b), self.n_step(0, b)
        action = self.next_action([*self.outputs(self.online, b)][end][0], end, b)
        ends = (self.batch["terminated"] | self.batch["life_lost"])[:, b]
        target = sum(GAMMA**t * self.rnd.bonus[t, b] for t in range(end) if not ends[:t].any())
        target += (
            (discount > 0) * GAMMA**end * self.bonus_values(self.target, end, b)[action].item()
        )
        error = target - self.bonus_values(self.online, 0, b)[self.batch["action"][0, b]]
        terms["rnd/error"] = self.rnd.error[0, b].mean()
        terms["rnd/bonus"] = mean([*self.rnd.bonus.values()])
        terms["loss/q"] = terms["loss/q"] + error**2 / 2 + terms["rnd/error"]
        terms["priority"] += WEIGHT * error.abs().item()
        yield terms


def test_the_update_of_ape_x_is_that_of_the_equations():
    assert_update("ape", ON | {"dueling": False}, ApeXWithRnd)


def test_the_update_of_ppo_is_that_of_the_equations():
    values = {"batch": 20, "epochs": 1, "minibatches": 1, "discount": 0.9, "gae_lambda": 0.7}
    values |= {"value_weight": 0.6, "normalise_rewards": False, "normalise_advantages": False}
    values |= {"network.normalise": "never", "network.shared_torso": True, "objective": "plain"}
    bench = Bench("ppo", SGD | ON | values | {"entropy_weight": 0.0})
    trainer = bench.learner.trainer
    state = randomised(trainer, scale=0.3)
    bench.policy.load(trainer.weights(), Progress())
    bench.learner.add_chunk(next(bench.chunks(1, steps=16)))
    batch = bench.learner.source._rollouts.take()

    metrics = trainer.update(batch_of(batch), Progress()).metrics

    net, valid = Weights(state, "weights.network."), batch["valid"]
    rnd, steps = Distillation(state, batch, len(valid)), []

    def head(name, t, b):
        x = torch.tensor(batch["observation"][t, b].ravel()).double()
        return net.linear(f"heads.{name}.output", net.linear("torsos.shared.hidden.0", x).tanh())

    for b in range(valid.shape[1]):
        advantage = bonus_advantage = 0.0
        for t in reversed(np.flatnonzero(valid[:, b])):
            goes_on = not (batch["terminated"][t, b] or batch["life_lost"][t, b])
            next_is_step = t + 1 < len(valid) and valid[t + 1, b]
            future = head("value", t + 1, b).item() + 0.7 * advantage * next_is_step
            value, bonus_value = head("value", t, b)[0], head("bonus", t, b)[0]
            advantage = batch["reward"][t, b] + 0.9 * goes_on * future - value.item()
            # After an episode's last step, the bonus's return goes on from the next one's first.
            later = t + 1 + (not next_is_step and t + 2 < len(valid) and valid[t + 2, b])
            future = head("bonus", later, b).item() + 0.7 * bonus_advantage * next_is_step
            bonus_advantage = rnd.bonus[t, b] + GAMMA * future - bonus_value.item()
            log_prob = head("logits", t, b).log_softmax(0)[batch["action"][t, b]]
            errors = [
                v - v.item() - a for v, a in ((value, advantage), (bonus_value, bonus_advantage))
            ]
            steps += [
                {
                    "loss/policy": -log_prob * (advantage + WEIGHT * bonus_advantage),
                    "loss/value": (errors[0] ** 2 + errors[1] ** 2) / 2,
                    "rnd/error": rnd.error[t, b].mean(),
                    "rnd/bonus": rnd.bonus[t, b],
                }
            ]
    expected = {name: mean([step[name] for step in steps]) for name in steps[0]}
    loss = expected["loss/policy"] + 0.6 * expected["loss/value"] + expected["rnd/error"]
    assert (valid[:-2] & ~valid[1:-1] & valid[2:]).any()
    assert_metrics({name: metrics[name] for name in expected}, expected)
    for weights in (net, rnd.predictor):
        weights.assert_descended(loss, trainer.state_dict())


@pytest.mark.parametrize("base", ["ape", "rbi"])
def test_the_agent_acts_by_both_value_heads(base):
    bench, *_ = filled(base, ON | {"dueling": False, "exploration.eval_epsilon": 0.0})
    weights = {
        name: 0 * v if "heads" in name else v for name, v in bench.learner.trainer.weights().items()
    }
    weights["heads.q.output.bias"] = torch.tensor([1.0, 0.8, 0, 0])
    weights["heads.bonus.output.bias"] = torch.tensor([0.0, 1, 3, 0])
    policy = bench.algorithm.policy(bench.algorithm.eval_modes[0], bench.hardware, bench.envs.rng)
    policy.load(weights, Progress())
    obs = {"observation": np.zeros((1, 1, 1), np.float32), "first": np.ones(1, bool)}
    obs |= {"last_action": np.zeros(1, np.int32), "last_reward": np.zeros(1, np.float32)}
    assert policy.act(obs, policy.initial_state(np.array([0.5]))).info["policy"].argmax() == 1


def rnd_of(values=(), images=False):
    bench = Bench("ape", ON | dict(values), images)
    return bench.learner.trainer._hooks.extension.algorithms["rnd"]


def test_the_predictor_is_trained_on_a_share_of_the_steps_with_the_same_mean_loss():
    ahead = SimpleNamespace(observations={"observation": torch.ones(1, 4000, 1, 1)})
    steps = SimpleNamespace(loss=torch.zeros(1, 4000), ahead=lambda k: ahead)
    result = rnd_of({"rnd.train_share": 0.25}).loss(steps)
    assert (result["loss"] > 0).float().mean().item() == pytest.approx(0.25, abs=0.03)
    assert result["loss"].max().item() == pytest.approx(4 * result["error"].max().item())


def test_it_reads_the_newest_frame_and_clips_it():
    rnd, stacks = rnd_of(images=True), torch.zeros(1, 5, 16, 16, 2)
    stacks[0, 1, ..., 0] = 3
    stacks[0, 2:, ..., 1] = torch.tensor([4.9, 5, 200])[:, None, None]
    stacks[0, :, ::3] *= -1
    errors = rnd._squared_error({"observation": stacks}).sum(dim=-1)[0].tolist()
    assert errors[0] == errors[1] != errors[2] != errors[3] == errors[4]


def test_a_discounted_sum_skips_padding_and_starts_from_the_mean():
    bonus, valid = torch.tensor([[1.0], [99], [3]]), torch.tensor([[True], [False], [True]])
    assert discounted_sums(bonus, valid, 0.5)[:, 0].tolist() == [3, 3, 4.5]


def test_a_setting_of_a_switch_that_is_off_gets_a_warning(caplog):
    config_of("ppo", {"rnd.weight": 2, "rnd.enabled": True})
    assert not caplog.messages
    config_of("ppo", {"rnd.weight": 2})
    assert caplog.messages == ["rnd.weight has no effect without rnd.enabled = true."]

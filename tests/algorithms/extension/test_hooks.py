"""What the hooks of an `Algorithm` are given, and what their results do, in each family."""

import numpy as np
import pytest
import torch

from rbi import core
from rbi.errors import RbiError
from rbi.interfaces import Progress
from tests.support.hooks import FAMILIES, bench_of, spied, subclass
from tests.support.oracle import Weights, mean


def places(bench, steps):
    """Yield the index (t, b) of each valid step, with its episode and its time in that."""
    labels = bench.envs.labels_of(steps.observations["observation"].numpy())[..., -1]
    for index in map(tuple, steps.valid.nonzero().tolist()):
        yield index, *bench.envs.places[labels[index]]


@pytest.mark.parametrize("base", FAMILIES)
def test_the_steps_ahead_are_those_of_the_episode(base):
    spy = spied(base, future_steps=lambda self: 4)
    seen = set()
    for k in range(1, 5):
        ahead = spy.steps.ahead(k)
        for index, episode, t in places(spy.bench, spy.steps):
            exists = t + k <= len(episode.rewards)
            seen.add(exists)
            assert ahead.valid[index] == exists
            if exists:
                assert ahead.inputs["observation"][index].item() == episode.labels[t + k]
                assert ahead.observations["observation"][index].item() == episode.labels[t + k]
                assert ahead.action[index].tolist() == episode.actions[t + k - 1]
                assert ahead.reward[index].item() == episode.rewards[t + k - 1]
    assert seen == {False, True}
    with pytest.raises(RbiError, match="`future_steps` that returns 5"):
        spy.steps.ahead(5)


@pytest.mark.parametrize("base", ["ape", "r2d2", "sac"])
def test_rewards_are_changed_before_they_are_summed(base):
    def change_rewards(self, steps):
        return 2 * steps.reward + steps.ahead(1).inputs["observation"][..., 0]

    spy = spied(base, {"n_step": 3, "discount": 0.5}, change_rewards=change_rewards)
    for index, episode, start in places(spy.bench, spy.steps):
        times = range(start, min(start + 3, len(episode.rewards)))
        times = [t for t in times if not any(episode.ends[start:t])]
        terms = [
            0.5 ** (t - start) * (2 * episode.rewards[t] + episode.labels[t + 1]) for t in times
        ]
        assert spy.steps.reward[index].item() == pytest.approx(sum(terms), rel=1e-5)


def test_ppos_value_target_is_the_return_of_the_changed_rewards():
    spy = spied("ppo", {"discount": 0}, change_rewards=lambda self, steps: 3 - steps.reward)
    for index, episode, t in places(spy.bench, spy.steps):
        assert spy.steps.target[index].item() == pytest.approx(3 - episode.rewards[t], abs=1e-5)


def test_an_episodic_value_head_of_ppo_bootstraps_from_its_own_episode():
    members = {
        "value_heads": lambda self: {"extra": core.ValueHead(discount=0.5, weight=1)},
        "change_rewards": lambda self, steps: {"reward": 0 * steps.reward, "extra": steps.reward},
    }
    values = {"discount": 0, "gae_lambda": 0, "normalise_advantages": False, "optimiser.lr": 1e-30}
    spy = spied("ppo", values, **members)
    steps = spy.steps
    next_value = steps.network(steps.ahead(1).inputs)["extra"][..., 0]
    for index, episode, t in places(spy.bench, steps):
        target = episode.rewards[t] + 0.5 * (not episode.ends[t]) * next_value[index]
        expected = target - steps.outputs["extra"][index] - steps.value[index]
        assert steps.advantage[index].item() == pytest.approx(expected.item(), abs=1e-6)


@pytest.mark.parametrize("base", ["ape", "sac"])
def test_a_changed_target_gives_the_loss_and_the_priority(base):
    values = {"loss": "squared", "replay.draw": "prioritised"}
    spy = spied(base, values, change_target=lambda self, steps: steps.reward + 7)
    error = spy.steps.reward + 7 - spy.steps.value
    torch.testing.assert_close(spy.steps.loss, error**2 / 2)
    assert spy.metrics["value/td_error"] == pytest.approx(error.abs().mean().item())


def test_an_actor_critic_learns_a_further_value_head_by_the_equations():
    members = {
        "value_heads": lambda self: {"extra": core.ValueHead(discount=0.5, weight=0.3)},
        "change_rewards": lambda self, steps: {"extra": 2 + 0 * steps.reward},
        "change_policy_loss": lambda self, steps: seen.append(steps) or steps.loss,
    }
    seen, values = [], {"n_step": 1, "loss": "squared", "critics.smoothing": 0, "target_rate": 1e-9}
    spy = spied("ddpg", values | {"critics.count": 2}, **members)
    steps, (actor_steps,) = spy.steps, seen
    next_action = steps.target_network(steps.next_inputs)["gaussian"].tanh()
    next_value = steps.target_critics(steps.next_inputs, next_action)["extra"][..., 0].mean(dim=0)
    error = 2 + 0.5 * (steps.discount > 0) * next_value - steps.outputs["extra"][..., 0]
    torch.testing.assert_close(steps.loss, ((steps.target - steps.value) ** 2 + error**2) / 2)
    assert spy.metrics["own/extra"] == 2
    outputs = steps.critics(steps.inputs, actor_steps.policy_action)
    both = (outputs["q"] + 0.3 * outputs["extra"])[..., 0]
    torch.testing.assert_close(actor_steps.loss, -both[:1])


def test_a_changed_policy_loss_is_the_one_descended_on():
    def change_policy_loss(self, steps):
        return {"loss": (steps.policy_action[..., 0] - 0.5) ** 2, "two": 2 + 0 * steps.value}

    values = {"policy.saturation_cost": 0}
    bench = bench_of(subclass("ddpg", change_policy_loss=change_policy_loss), values)
    batch = bench.learner.source.sample(lambda _: None).batch
    metrics = bench.learner.trainer.update(batch, Progress()).metrics
    actor = Weights(bench.before, "online.actor.")
    (torso,) = {name.rpartition(".")[0] for name in actor.tensors if "hidden" in name}
    features = [
        actor.linear(torso, x.double().flatten()).tanh() for x in batch.inputs["observation"][0]
    ]
    loss = mean([(actor.linear("heads.gaussian.output", x).tanh()[0] - 0.5) ** 2 for x in features])
    actor.assert_descended(loss, bench.learner.trainer.state_dict())
    assert (metrics["loss/policy"], metrics["own/two"]) == pytest.approx((loss.item(), 2))


def test_a_loss_can_call_either_network_on_any_input():
    spy = spied("ape", {"optimiser.lr": 1e-30})
    steps = spy.steps
    torch.testing.assert_close(steps.network(steps.inputs)["q"], steps.outputs["q"])
    torch.testing.assert_close(steps.network.torso([steps.inputs["observation"]]), steps.features)
    target_q = steps.target_network(steps.inputs)["q"]
    assert torch.equal(target_q, steps.target_outputs["q"])
    assert not torch.allclose(target_q, steps.outputs["q"])
    assert steps.progress.updates == 1


@pytest.mark.parametrize("base", ["dqn", "r2d2"])
def test_the_online_networks_next_outputs_are_there_if_the_base_does_not_need_them(base):
    values = {"optimiser.lr": 1e-30, "target_every": 1, "double": False}
    steps = spied(base, values).steps
    torch.testing.assert_close(steps.next_outputs["q"], steps.next_target_outputs["q"])


@pytest.mark.parametrize("base", FAMILIES)
def test_the_network_trains_on_the_changed_inputs(base):
    steps = spied(base, change_inputs=lambda self, inputs: -inputs).steps
    assert torch.equal(steps.inputs["observation"], -steps.observations["observation"][..., 0])


@pytest.mark.parametrize("base", FAMILIES)
def test_each_environment_has_a_state_that_restarts_with_its_episode(base):
    def observe_step(self, step):
        step.state["total"] += step.last_reward
        return {"total": step.state["total"]}

    spy = spied(
        base,
        initial_state=lambda self, count: {"total": torch.ones(count)},
        observe_step=observe_step,
    )
    for index, episode, t in places(spy.bench, spy.steps):
        total = spy.steps.stored["total"][index].item()
        assert total == pytest.approx(1 + sum(episode.rewards[:t]), abs=1e-5)


def test_an_actor_critics_actions_can_be_changed():
    bench = bench_of(subclass("sac", policy=lambda self, outputs, action, explores: 0 * action + 5))
    actions = [one for episode, _ in bench.envs.places.values() for one in episode.actions]
    assert np.unique(actions).tolist() == [1]


@pytest.mark.parametrize("base", FAMILIES)
def test_hooks_run_before_and_after_an_update(base):
    seen = []

    def note(self, context):
        seen.append(torch.cat([one.flatten() for one in context.network.parameters()]))
        for parameter in context.network.parameters():
            parameter.clamp_(-0.1, 0.1)

    unaveraged = {"average_over": 1} if base in ("ape", "r2d2") else {}
    bench = bench_of(subclass(base, before_update=note, after_update=note), unaveraged)
    bench.learner.step()
    assert not torch.equal(seen[0].clamp(-0.1, 0.1), seen[1])
    weights = bench.learner.trainer.weights()
    assert (
        max(
            v.abs().max()
            for name, v in weights.items()
            if "hidden" in name and "critics" not in name
        )
        <= 0.1
    )


def test_a_reset_renews_a_module_its_target_and_its_optimiser_state():
    def after_update(self, context):
        context.reset(context.network.heads)

    bench = bench_of(subclass("dqn", after_update=after_update), {"optimiser.kind": "adam"})
    bench.learner.step()
    state, head = bench.learner.trainer.state_dict(), "heads.q.output.weight"
    assert torch.equal(state[f"online.{head}"], state[f"target.{head}"])
    assert not torch.allclose(state[f"online.{head}"], bench.before[f"online.{head}"], atol=0.1)
    moments = {name: v.any() for name, v in state.items() if name.endswith(":exp_avg")}
    assert (
        {name for name, is_kept in moments.items() if not is_kept}
        == {name for name in moments if "heads" in name}
        != set(moments)
    )


def test_classes_stack_in_order_on_top_of_the_switches():
    lower = subclass("ape", change_target=lambda self, steps: 2 * steps.target)
    upper = {"change_target": lambda self, steps: steps.target + 1}
    munchausen = {"munchausen.enabled": True}
    plain, both = (spied("ape", values).steps.target for values in ({}, munchausen))
    torch.testing.assert_close(spied(lower, munchausen, **upper).steps.target, 2 * both + 1)
    assert not torch.allclose(plain, both)


@pytest.mark.parametrize("base", ["ape", "r2d2", "sac"])
@pytest.mark.parametrize("fraction, n_step, discount", [(0, 4, 0.9), (0.5, 3, 0.7), (1, 2, 0.5)])
def test_n_step_and_the_discount_follow_their_schedules(base, fraction, n_step, discount):
    seen = []
    values = {
        "n_step": 4,
        "discount": 0.9,
        "schedule": {"n_step": [[1, 2]], "discount": [[1, 0.5]]},
    }
    bench = bench_of(subclass(base, loss=lambda self, s: seen.append(s) or s.loss), values)
    bench.learner.trainer.update(
        bench.learner.source.sample(lambda _: None).batch, Progress(fraction=fraction)
    )
    (steps,) = seen
    for index, episode, t in places(bench, steps):
        count = min(n_step, len(episode.rewards) - t)
        left = discount**count * (not any(episode.ends[t : t + count]))
        assert steps.discount[index].item() == pytest.approx(left)
        if base == "sac":
            assert steps.next_inputs["observation"][index].item() == episode.labels[t + count]


@pytest.mark.parametrize(
    "base, members, message",
    [
        (
            "ppo",
            {"change_target": lambda self, steps: steps.target},
            "can't have a `change_target`",
        ),
        (
            "ape",
            {"change_policy_loss": lambda self, s: s.loss},
            "can't have a `change_policy_loss`",
        ),
        (
            "ape",
            {"value_heads": lambda self: {"x": core.ValueHead(discount=0.9)}},
            "holds its rewards",
        ),
        (
            "ape",
            {"value_heads": lambda self: {"x": core.ValueHead(discount=0.9, episodic=False)}},
            "Make it episodic",
        ),
        ("ape", {"presets": {"quick": {"n_step": 2}}}, "rbi.core.Preset"),
        ("ape", {"initial_state": lambda self, count: {"x": torch.zeros(())}}, "one row for each"),
        (
            "ape",
            {"initial_state": lambda self, count: {"q": torch.zeros(count)}},
            "named like a head",
        ),
        (
            "ape",
            {"change_inputs": lambda self, inputs: inputs[0]},
            "has to return a tensor of shape",
        ),
        ("ape", {"after_update": lambda self, c: c.reset(c.target_network)}, "part of the online"),
    ],
)
def test_a_misused_hook_is_explained(base, members, message):
    with pytest.raises(RbiError, match=message):
        bench_of(subclass(base, **members)).learner.step()

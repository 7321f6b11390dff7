"""What each trainer does around its loss: hooks, noise, augmentation and normalisers."""

from dataclasses import replace

import numpy as np
import pytest
import torch

from rbi.interfaces import ActionSpec, Progress
from tests.support.building import Bench, batch_of
from tests.support.commands import OWN
from tests.support.continuous import Bare, steps

BOX = ActionSpec(1, "Box")


def updated(algorithm, values=(), images=False, updates=(1,), fraction=0.0, torch_seed=0):
    """The results of updates of the same first weights on one batch, at these update numbers."""
    name = algorithm.rpartition(":")[2].lower()
    on_policy, continuous = "ppo" in name, any(n in name for n in ("sac", "ddpg", "critics"))
    sizes = {"epochs": 1, "minibatches": 1} if on_policy else {"replay.warmup": 0}
    values = {"batch": 12, "network.output_gain": 1, **sizes, **dict(values)}
    bench = Bench(algorithm, values, images, BOX if continuous else ActionSpec(4))
    bench.learner.add_chunk(next(bench.chunks(1, steps=6)))
    trainer, source = bench.learner.trainer, bench.learner.source
    batch = source.sample(None).batch if on_policy else batch_of(source.replay.sample().batch)
    state, results = {key: v.clone() for key, v in trainer.state_dict().items()}, []
    for number in updates:
        trainer.load_state_dict(state)
        torch.manual_seed(torch_seed)
        results.append(trainer.update(batch, Progress(updates=number, fraction=fraction)))
    return results


def loss(*arguments, **options):
    return updated(*arguments, **options)[0].metrics["loss/total"].item()


@pytest.mark.parametrize("name", ["Doubled", "DoubledPpo", "DoubledCritics"])
def test_a_users_loss_reads_the_present_value_of_its_schedule(name):
    scheduled = {"factor": 1, "schedule.factor": [[1, 5]]}
    plain = loss(f"{OWN}:{name}", {"factor": 1})
    assert loss(f"{OWN}:{name}", scheduled, fraction=0.5) == pytest.approx(3 * plain)


@pytest.mark.parametrize("name", ["Prioritised", "PrioritisedCritics"])
def test_a_users_priority_replaces_the_td_error(name):
    values = {"replay.draw": "prioritised", "replay.priority_floor": 0.5}
    (update,) = updated(f"{OWN}:{name}", values)
    assert update.priorities.tolist() == [7.5] * 12


@pytest.mark.parametrize(
    "algorithm, values",
    [("ape", {"replay.update_priorities": False}), ("sac", {"replay.draw": "uniform"})],
)
def test_priorities_that_are_not_wanted_are_not_returned(algorithm, values):
    assert updated(algorithm, values)[0].priorities is None


@pytest.mark.parametrize(
    "algorithm, values, is_random",
    [
        ("ape", {}, False),
        ("ape", {"noisy": True}, True),
        ("ape", {"value.kind": "implicit"}, True),
        ("ddpg", {"value.kind": "quantile"}, False),
        ("ddpg", {"value.kind": "implicit"}, True),
    ],
)
def test_the_online_network_samples_its_noise_in_training(algorithm, values, is_random):
    losses = {loss(algorithm, values, torch_seed=seed) for seed in (0, 1)}
    assert len(losses) == 1 + is_random


@pytest.mark.parametrize(
    "values, is_random", [({}, False), ({"noisy": True}, True), ({"random_shift": 2}, True)]
)
def test_the_target_and_the_shifts_are_sampled_anew_for_each_update(values, is_random):
    results = updated("ape", values, images=True, updates=(1, 2, 1))
    first, second, again = (update.metrics["loss/total"].item() for update in results)
    assert (first == again, first != second) == (True, is_random)


@pytest.mark.parametrize("algorithm", ["ppo", "ddpg"])
def test_the_other_families_shift_their_images_too(algorithm):
    assert loss(algorithm, {"random_shift": 2}, images=True) != loss(algorithm, images=True)


def test_parameter_noise_adapts_at_every_twentieth_update():
    for kinds, logged in [(["parameter"], True), (["gaussian"], False)]:
        trainer, adapted = Bare("ddpg", {"exploration.kinds": kinds}).trainer, []
        for number in (1, 19, 20, 21, 40):
            gain = trainer.weights()["noise_gain"].item()
            metrics = trainer.update(steps([0.0]), Progress(updates=number)).metrics
            adapted.append(trainer.weights()["noise_gain"].item() != gain)
            assert ("policy/noise_gap" in metrics) == (logged and adapted[-1])
        assert adapted == [False, False, True, False, True]


@pytest.mark.parametrize("normalise, count", [("warmup", 30), ("running", 60)])
def test_ppos_normaliser_sees_the_newest_frames_of_its_first_batch_or_of_all(normalise, count):
    values = {"batch": 30, "epochs": 1, "minibatches": 1, "max_policy_lag": 9, "env.stack": 3}
    bench = Bench("ppo", values | {"network.normalise": normalise})
    for chunk in bench.chunks(2):
        bench.learner.add_chunk(chunk)
        bench.learner.step()
        if bench.learner.steps == count:
            acted_on = [label for label, (e, t) in bench.envs.places.items() if t < len(e.rewards)]
    weights = bench.learner.trainer.weights()
    assert weights["network.inputs.0.moments.count"] == count
    assert weights["network.inputs.0.moments.mean"].item() == pytest.approx(np.mean(acted_on))


def test_an_ensemble_passes_observations_and_metrics_through():
    trainer = Bare("ensemble", {"members": ["ddpg", "sac"], "network.normalise": "warmup"}).trainer
    trainer.observe({"observation": np.ones((3, 1))}, Progress())
    counts = [values.item() for name, values in trainer.weights().items() if name.endswith("count")]
    update = trainer.update(steps([0.0]), Progress(updates=1))
    assert (counts, update.priorities) == ([3, 3], None)
    assert {"loss/q_ddpg", "policy/entropy_sac"} <= set(update.metrics)


def test_loaded_weights_go_to_an_actor_critics_target_networks():
    trainer = Bare("td3").trainer
    trainer.load_weights({name: values + 1 for name, values in trainer.weights().items()})
    state = trainer.state_dict()
    for name in filter(lambda name: name.startswith("target_"), state):
        assert torch.equal(state[name], state[name.replace("target_", "online.")])


@pytest.mark.parametrize("algorithm", ["ape", "rbi", "ppo", "sac"])
def test_metrics_hold_no_graph(algorithm):
    assert not any(values.requires_grad for values in updated(algorithm)[0].metrics.values())


def test_ppos_metrics_are_means_over_its_gradient_steps():
    once, thrice = (loss("ppo", {"epochs": n, "optimiser.lr": 1e-30}) for n in (1, 3))
    assert thrice == pytest.approx(once, rel=1e-4)


@pytest.mark.parametrize("baseline", [False, True])
def test_ppo_stays_finite_without_any_reward_or_value(baseline):
    bench = Bench("ppo", {"batch": 30, "baseline": baseline})
    bench.learner.add_chunk(next(bench.chunks(1)))
    trainer, batch = bench.learner.trainer, bench.learner.source.sample(None).batch
    trainer.load_weights(
        {k: 0 * v if "heads.value" in k else v for k, v in trainer.weights().items()}
    )
    extras = {**batch.extras, "return_so_far": 0 * batch.reward}
    metrics = trainer.update(
        replace(batch, reward=0 * batch.reward, extras=extras), Progress()
    ).metrics
    assert not batch.valid.all()
    assert all(values.isfinite() for values in metrics.values())


@pytest.mark.parametrize("actions, dtype", [(ActionSpec(4), torch.int64), (BOX, torch.float32)])
def test_ppo_trains_on_the_actions_as_they_were_taken(actions, dtype):
    bench = Bench("ppo", {"batch": 30}, actions=actions)
    bench.learner.add_chunk(next(bench.chunks(1)))
    batch = bench.learner.source.sample(None).batch
    trainer, seen = bench.learner.trainer, []
    trainer._update_normaliser = lambda rollout, _: seen.append(rollout.action)
    trainer.update(batch, Progress())
    assert (seen[0].dtype, seen[0].tolist()) == (dtype, batch.action.tolist())


@pytest.mark.parametrize(
    "algorithm, values, passes",
    [
        ("ape", {}, 2),
        ("dqn", {}, 1),
        ("rbi", {}, 1),
        (f"{OWN}:Doubled", {}, 1),
        ("r2d2", {"sequence.length": 16}, 2),
        ("rbi_rnn", {"sequence.length": 16}, 1),
    ],
)
def test_the_online_network_values_the_next_state_only_if_that_is_read(algorithm, values, passes):
    bench, calls = Bench(algorithm, values | {"batch": 2, "replay.warmup": 0}), []
    bench.learner.add_chunk(next(bench.chunks(1, steps=25)))
    trainer = bench.learner.trainer
    getattr(trainer, "trainer", trainer)._online.register_forward_hook(lambda *_: calls.append(1))
    bench.learner.step()
    assert len(calls) == passes


@pytest.mark.parametrize("kind, atoms", [("scalar", 1), ("quantile", 3), ("implicit", 1)])
def test_a_noisy_head_has_an_output_for_each_action_and_atom(kind, atoms):
    values = {"noisy": True, "noisy_scale": 0.2, "value.kind": kind, "value.atoms": 3}
    weights = Bench("dqn", values).learner.trainer.weights()
    (sigma,) = (values for name, values in weights.items() if name.endswith("output.bias_sigma"))
    assert sigma.tolist() == pytest.approx([0.2 / 16**0.5] * 4 * atoms)


@pytest.mark.parametrize("step, mode", [("reroute", "rerouted"), ("tv", "tv")])
def test_rbi_is_evaluated_with_its_step_and_without(step, mode):
    assert Bench("rbi", {"rbi.step": step}).algorithm.eval_modes == (mode, "behavioural")


def test_a_value_sums_shaped_rewards_until_the_return_ends():
    steps = {"reward": np.array([3.0, 0.5, -3]), "terminated": np.array([False, True, False])}
    policy = Bench("ape", {"reward.clip": 1, "discount": 0.5}).policy
    found = policy.learnt_rewards(steps | {"life_lost": np.array([False, False, True])})
    np.testing.assert_equal(found, ([1, 0.5, -1], [0.5, 0, 0]))

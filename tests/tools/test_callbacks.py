import numpy as np
import pytest
import torch

import rbi
from rbi.runs.checkpoints import Checkpoints
from tests.support.commands import board, metric, runs

TINY = {"actors.num_envs": 2, "actors.chunk_steps": 16, "network.hidden": [8], "batch": 64}
TINY |= {"epochs": 1, "eval.episodes": 1, "eval.every": 128, "log.every": 128}


def train(*callbacks, config=(), **options):
    options = {"steps": 256, "serial": True, "quiet": True, "seed": 0, "preset": "quick"} | options
    return rbi.train("ppo", "CartPole-v1", TINY | dict(config), callbacks=callbacks, **options)


def on(**methods):
    """Return a callback with these functions as its methods."""
    return type("Given", (rbi.Callback,), {n: staticmethod(f) for n, f in methods.items()})()


class Recorder(rbi.Callback):
    def __init__(self):
        self.calls, self.episodes, self.losses = [], [], []

    def on_start(self, training):
        self.calls.append(("start", training.steps))

    def on_episode(self, training, episode):
        self.episodes.append((training.steps, episode.score, episode.length, episode.actor))

    def on_update(self, training, metrics):
        self.calls.append(("update", training.updates))
        self.losses.append(metrics["loss/total"])

    def on_evaluation(self, training, evaluation):
        self.calls.append(("evaluation", evaluation.step))

    def on_checkpoint(self, training):
        self.calls.append(("checkpoint", training.run.steps))

    def on_end(self, training, finished):
        self.calls.append(("end", finished))


def test_each_method_is_called_at_its_moment_with_what_is_logged():
    run = train(seen := Recorder(), config={"checkpoint.updates": 3})
    assert seen.calls == [
        *[("start", 0), ("update", 1), ("update", 2), ("evaluation", 128)],
        *[("update", 3), ("checkpoint", 192), ("update", 4), ("evaluation", 256)],
        *[("checkpoint", 256), ("end", True)],
    ]
    logged = run.episodes()[["step", "score", "length", "actor"]]
    assert seen.episodes == list(logged.itertuples(index=False, name=None)) != []
    assert metric(runs()[0], "loss/total") == pytest.approx(np.reshape(seen.losses, (2, 2)).mean(1))


@pytest.mark.slow
def test_callbacks_see_the_episodes_of_actor_processes():
    run = train(seen := Recorder(), config={"actors.count": 1, "eval.workers": 0}, serial=False)
    assert len(seen.episodes) == len(run.episodes()) > 0


def test_what_is_logged_lands_in_the_metrics_and_survives_a_resume():
    callback = on(
        on_update=lambda training, _: training.log("mean", torch.tensor(training.updates)),
        on_evaluation=lambda training, evaluation: training.log("single", evaluation.step),
        on_end=lambda training, _: training.log("last", training.steps),
    )
    run = train(callback)
    train(run_dir=run, steps=384)
    found = [metric(runs()[0], f"callback/{name}").tolist() for name in ("mean", "single", "last")]
    assert found == [[1.5, 3.5], [128, 256], [256]]
    assert [one.value for one in board(runs()[0]).Scalars("callback/last")] == [256]


def test_the_policy_has_the_present_weights_and_keeps_them():
    policies = {}
    callback = on(on_evaluation=lambda t, _: policies.update({t.steps: t.policy(seed=0)}))
    config = TINY | {"optimiser.lr": 0.01}
    run = rbi.train("ppo", "Pendulum-v1", config, steps=256, serial=True, callbacks=[callback])
    observation = np.array([1, 0, 0.5], np.float32)
    early, late = (policies[step].act(observation) for step in (128, 256))
    assert early == rbi.load_policy(run, 128).act(observation) != late
    assert late == rbi.load_policy(run).act(observation)


def test_a_callback_that_only_looks_on_changes_no_weight():
    def look(training, _):
        training.log("noise", torch.rand(()) + np.random.rand() + training.policy().act([0] * 4))

    train(), train(on(on_update=look))
    plain, watched = (Checkpoints(run).weights("last").arrays for run in runs())
    np.testing.assert_equal(watched, plain)


def test_a_stopped_run_is_saved_and_goes_on():
    stopper = on(on_update=lambda training, _: training.stop())
    run = train(stopper, seen := Recorder())
    assert (run.state, run.steps, seen.calls[-1]) == ("stopped", 64, ("end", False))
    train(seen := Recorder(), run_dir=run)
    assert (run.state, seen.calls[:2]) == ("finished", [("start", 64), ("update", 2)])


@pytest.mark.parametrize(
    "hook, state, steps",
    [
        ("on_start", "stopped", 0),
        ("on_update", "stopped", 64),
        ("on_evaluation", "stopped", 128),
        ("on_checkpoint", "stopped", 192),
        ("on_end", "finished", 256),
    ],
)
def test_an_exception_is_passed_on_once_the_run_is_saved(hook, state, steps):
    calls = []

    def fail(*_):
        calls.append(hook)
        raise LookupError("my own bug")

    with pytest.raises(LookupError, match="my own bug"):
        train(on(**{hook: fail}), seen := Recorder(), config={"checkpoint.updates": 3})
    assert (rbi.Run("python").state, rbi.Run("python").steps) == (state, steps)
    assert (calls, seen.calls[-1]) == ([hook], ("end", state == "finished"))


@pytest.mark.parametrize(
    "callback, message",
    [
        (Recorder, "not an instance"),
        (on(on_step=print), "on_step would never be called"),
        (on(on_start=lambda _: True), r"call training.stop\(\)"),
        (on(on_start=lambda training: training.log("x", [1, 2])), "one finite number"),
    ],
)
def test_a_callback_that_would_be_ignored_is_refused(callback, message):
    with pytest.raises(rbi.RbiError, match=message):
        train(callback)

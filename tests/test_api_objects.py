"""Training on objects that no other process could import."""

import functools
import subprocess
import sys
import threading

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.wrappers import TimeLimit, TransformReward

import rbi
from rbi.envs.games import make_envs
from rbi.envs.settings import EnvSettings
from rbi.runtime.common.messages import Session
from rbi.runtime.launch.attach import WorkerOptions, _require_workable
from rbi.runtime.launch.objects import reference_to

SMALL = {"batch": 32, "epochs": 1, "actors.num_envs": 2, "actors.chunk_steps": 16}
SMALL |= {"eval.episodes": 2, "eval.workers": 1, "actors.count": 1}


class Walk(gymnasium.Env):
    observation_space, action_space = spaces.Box(0, 99, (1,)), spaces.Discrete(2)

    def __init__(self, length=5):
        self.length = length

    def reset(self, *, seed=None, options=None):
        self.time = 0
        return np.zeros(1, np.float32), {}

    def step(self, action):
        self.time += 1
        return np.full(1, self.time, np.float32), 1.0, self.time >= self.length, False, {}


def train(game, config=(), **options):
    options = {"steps": 64, "serial": True, "preset": "quick", "seed": 0} | options
    return rbi.train("ppo", game, SMALL | dict(config), **options)


@pytest.mark.parametrize(
    "game, name",
    [
        (lambda: Walk(3), "python:lambda"),
        (functools.partial(Walk, length=3), "python:Walk"),
        (TimeLimit(Walk(), 3), "python:Walk"),
    ],
)
def test_an_object_trains_and_resumes_when_it_is_given_again(game, name, capsys):
    run = train(game)
    assert (run.score, set(run.episodes()["length"])) == (3, {3})
    assert f"same objects and run_dir={str(run.path)!r}" in capsys.readouterr().out
    assert f'"game": "{name}"' in (run.path / "run.json").read_text()
    assert train(game, steps=128, run_dir=run).steps == 128


def test_each_run_keeps_its_own_lambda():
    runs = [train(lambda length=length: Walk(length), quiet=True) for length in (3, 4)]
    assert [rbi.load_policy(run).make_env().length for run in runs] == [3, 4]
    assert rbi.load_policy(runs[0], game=Walk(7)).make_env().length == 7


def test_copies_share_nothing_with_the_original_not_even_through_a_closure():
    inner = Walk()
    reference = reference_to(TransformReward(inner, lambda _: inner.time))
    inner.length = 1
    envs = make_envs(reference, 2, EnvSettings())
    envs.reset(np.arange(2))
    assert [envs.step(np.zeros(2, int)).reward.tolist() for _ in range(2)] == [[1, 1], [2, 2]]
    assert not hasattr(inner, "time")


def test_what_can_not_be_pickled_gets_the_remedy_before_a_run_is_made(tmp_path):
    env, lock = Walk(), threading.Lock()
    env.lock = lock
    with pytest.raises(rbi.RbiError, match="Pass a function that makes it"):
        train(env)
    with pytest.raises(rbi.RbiError, match="Create that inside the function"):
        train(lambda: lock and Walk(), serial=False)
    with pytest.raises(rbi.RbiError, match="neither a name"):
        train(5)
    assert not list(tmp_path.rglob("run.json"))
    assert train(lambda: lock and Walk()).score == 5


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: TimeLimit(env, 9)])
@pytest.mark.parametrize("count", [1, 2])
def test_one_object_for_all_is_refused_before_a_run_is_made(wrap, count, tmp_path):
    shared = Walk()
    with pytest.raises(rbi.RbiError, match="same Walk object twice"):
        train(lambda: wrap(shared), {"actors.num_envs": count})
    kwargs = {"shared": True}
    with pytest.raises(rbi.RbiError, match="same Walk object twice"):
        other = Walk()
        train(lambda shared=False: wrap(other) if shared else Walk(), {"eval.kwargs": kwargs})
    assert not list(tmp_path.rglob("run.json"))


def test_no_other_command_adds_actors_that_would_fail():
    session = Session(algorithm="ppo", game_id="", config={}, actors=1, launch=0, needs_caller=True)
    with pytest.raises(rbi.RbiError, match=r"higher actors\.count"):
        _require_workable(session, WorkerOptions(patience=1))


NOTEBOOK = f"""
import gymnasium, numpy as np, os, rbi
LENGTH, CALLER = 4, os.getpid()
class Walk(gymnasium.Env):
    observation_space = gymnasium.spaces.Discrete(9)
    action_space = gymnasium.spaces.Discrete(2)
    def reset(self, *, seed=None, options=None):
        self.time = 0
        return 0, {{}}
    def step(self, action):
        self.time += 1
        return self.time, float(os.getpid() != CALLER), self.time >= LENGTH, False, {{}}
class Mine(rbi.Algorithm):
    base = "ppo"
    class Settings:
        scale: float = 0.5
    def loss(self, steps):
        return self.settings.scale * steps.loss
gymnasium.register("Walk-v0", "__main__:Walk")
def main(algorithm, game):
    run = rbi.train(algorithm, game, {SMALL}, steps=64, preset="quick")
    print("result", set(run.evaluations()["length"]), set(run.episodes()["score"]))
    assert rbi.load_policy(run).act(0) in (0, 1)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "call, in_file, remedy",
    [
        ("main(Mine, Walk)", False, "Give it again from Python"),
        ("main('ppo', lambda: gymnasium.make('Walk-v0'))", False, "Give it again from Python"),
        ("main('ppo', Walk())", False, "Give it again from Python"),
        ("main('ppo', 'Walk-v0')", False, "register it there again"),
        ("if __name__ == '__main__':\n  def make(): return Walk()\n  main('ppo', make)", True, ""),
    ],
)
def test_real_workers_get_what_only_the_caller_has(call, in_file, remedy, tmp_path):
    (tmp_path / "script.py").write_text(NOTEBOOK + call)
    arguments = ["script.py"] if in_file else ["-c", NOTEBOOK + call]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert "result {4} {4.0}" in done.stdout, done.stderr
    assert (done.returncode, done.stderr) == (0, "")
    files = [path for path in (tmp_path / "base").rglob("*") if path.is_file()]
    assert files
    assert not any(b"cloudpickle.cloudpickle" in path.read_bytes() for path in files)
    if remedy:
        assert "same objects" in done.stdout
        command = [sys.executable, "-m", "rbi", "resume", "exp_0000"]
        assert remedy in subprocess.run(command, capture_output=True, text=True).stderr

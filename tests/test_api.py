import logging
import signal
import subprocess
import sys
import threading

import numpy as np
import psutil
import pytest
import torch

import rbi

SMALL = {
    "batch": 128,
    "epochs": 1,
    "actors": {"num_envs": 4},
    "eval.episodes": 2,
    "eval.every": 256,
}


def train(**options):
    return rbi.train("ppo", "CartPole-v1", SMALL, preset="quick", seed=0, **options)


def surroundings():
    return (
        [signal.getsignal(number) for number in signal.Signals],
        psutil.Process().children(recursive=True),
        threading.enumerate(),
        list(logging.getLogger("rbi").handlers),
        torch.get_rng_state().tolist(),
        torch.get_num_threads(),
    )


@pytest.mark.slow
def test_training_twice_in_one_process_leaves_nothing_behind(capsys):
    before, seen = surroundings(), []
    first = train(steps=np.int64(512), on_eval=seen.append)
    assert "Finished" in capsys.readouterr().out
    second = train(steps=256, serial=True, quiet=True)
    assert capsys.readouterr().out == ""
    assert surroundings() == before
    assert (first.state, first.steps, second.steps) == ("finished", 512, 256)
    assert [one.step for one in seen] == [256, 512]
    assert first.score == seen[-1].score == np.mean(seen[-1].scores["greedy"])
    assert first.evaluations().query("step > 0")["score"].tolist() == [
        s for one in seen for s in one.scores["greedy"]
    ]
    assert (first.config["actors.num_envs"], rbi.Run("exp_0000").path) == (4, first.path)


def test_on_eval_stops_a_run_that_can_then_go_on(tmp_path):
    options = {"serial": True, "steps": 1024, "run_dir": tmp_path / "run"}
    run = train(on_eval=lambda evaluation: evaluation.step >= 512, **options)
    assert (run.state, run.steps) == ("stopped", 512)
    train(**options)
    assert (run.state, run.steps) == ("finished", 1024)


def test_what_on_eval_raises_is_passed_on_after_a_checkpoint():
    def prune(evaluation):
        raise LookupError("pruned")

    with pytest.raises(LookupError, match="pruned"):
        train(serial=True, on_eval=prune)
    assert (rbi.Run("python").state, rbi.Run("python").steps) == ("stopped", 256)


def test_ctrl_c_saves_and_then_interrupts_the_caller():
    signal.signal(signal.SIGINT, signal.default_int_handler)  # A background job ignores it.
    with pytest.raises(KeyboardInterrupt):
        train(serial=True, on_eval=lambda _: signal.raise_signal(signal.SIGINT))
    assert rbi.Run("python").steps == 256


def test_what_can_not_be_stored_or_imported_is_explained():
    with pytest.raises(rbi.RbiError, match="gave a NoneType"):
        rbi.train("ppo", lambda: None)
    with pytest.raises(rbi.RbiError, match="can't be stored"):
        rbi.train("ppo", "CartPole-v1", {"env.kwargs": {"render_mode": None}})


SCRIPT = """
import gymnasium, rbi
def make():
    return gymnasium.make("CartPole-v1")
if {guard}:
    print(rbi.train("ppo", make, {{"eval.workers": 0}}, steps=1100, serial={serial}).state)
"""


@pytest.mark.slow
@pytest.mark.parametrize(
    "guard, in_file, serial, expected",
    [
        ("__name__ == '__main__'", True, False, "finished"),
        ("True", False, True, "finished"),
    ],
)
def test_an_environment_of_the_script_itself(guard, in_file, serial, expected, tmp_path):
    script = SCRIPT.format(guard=guard, serial=serial)
    (tmp_path / "my script.py").write_text(script)
    arguments = ["my script.py"] if in_file else ["-c", script]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True
    )
    assert expected in done.stdout + done.stderr


def test_a_file_that_trains_when_it_is_imported_is_stopped(tmp_path):
    (tmp_path / "unguarded.py").write_text(SCRIPT.format(guard=True, serial=False))
    with pytest.raises(rbi.RbiError, match="__main__"):
        rbi.train("ppo", f"{tmp_path}/unguarded.py:make")

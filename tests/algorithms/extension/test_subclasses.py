"""Algorithms and encoders from outside the package."""

import re
import shutil

import pytest

import rbi
from rbi.interfaces import Progress
from rbi.runs.directory import RunDirectory
from tests.support import commands, continuous, own
from tests.support.building import Bench, config_of
from tests.support.commands import CHECKOUT, ENVS, OWN, metric, runs, small
from tests.support.continuous import Bare

PAGE = "".join((CHECKOUT / f"docs/how-to/{n}-algorithm.md").read_text() for n in ("own", "whole"))
EXAMPLES = re.findall(r"```python\n(# (\S+)\n.*?)```\s+```sh\nrbi (.*?)\n```", PAGE, re.DOTALL)


def train(name, options="", game="CartPole-v1", steps=600, file=OWN):
    base = small("ppo" if name.endswith("Ppo") else "dqn")
    return commands.rbi(
        f"train {file}:{name} demo {game} --serial {base} --steps {steps} {options}"
    )


@pytest.mark.parametrize("number", range(6))
def test_the_docs_examples_train_with_several_actors_and_resume(number, shell, tmp_path):
    code, file, command = EXAMPLES[number]
    (tmp_path / file).write_text(code)
    base = "ppo" if file == "curious.py" else command.split()[1]
    options = f"{small(base)} --set eval.workers=0 --set eval.every=1e9"
    assert shell.rbi(f"{command} {options} --steps 3000").finish() == 0
    assert shell.rbi("resume demo --steps 4000").finish() == 0
    run = rbi.Run("demo")
    assert (run.steps, run.config["actors.count"]) == (4000, 2)
    assert metric(runs()[0], "actors/count").max() == 2


@pytest.mark.slow
def test_the_docs_examples_pass_the_check_and_are_shown_by_the_viewer(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for code, file, _ in EXAMPLES:
        (tmp_path / file).write_text(code)
    names = re.findall(r"rbi train (\w+\.py:\w+)", PAGE)
    assert (len(EXAMPLES), len(names)) == (6, 5)
    for name in (*names, "curious.py:CuriousApe"):
        rbi.testing.check_algorithm(name)
    assert commands.train(algorithm="sarsa.py:Sarsa") == 0
    assert commands.rbi("play demo --video agent.gif --max-frames 3") == 0


@pytest.mark.parametrize("name, base", [("Doubled", "dqn"), ("DoubledPpo", "ppo")])
def test_the_users_loss_is_the_one_descended_on(name, base):
    found = []
    for algorithm, values in ((base, {}), (f"{OWN}:{name}", {"factor": 3})):
        few = {"epochs": 1, "minibatches": 1} if base == "ppo" else {"replay.warmup": 0}
        bench = Bench(algorithm, {"batch": 30} | few | values)
        bench.learner.add_chunk(next(bench.chunks(1)))
        found.append(bench.learner.step())
    for key in ("loss/total", "loss/gradient_norm"):
        assert found[1][key] == pytest.approx(3 * found[0][key], rel=1e-4)
    assert 0 < found[1]["own/action"] < 3


def test_the_users_policy_is_played_but_never_a_forbidden_action():
    assert train("Stubborn", "--set exploration.eval_epsilon=0", f"{ENVS}:Doors", 10) == 0
    assert rbi.Run("demo").score == 2
    small_images = "--set network.convolutions=[[4,4,4]] --set env.height=12 --set env.width=12"
    assert train("Stubborn", small_images, f"{ENVS}:Masked", 200) == 0


def test_python_takes_the_class_itself():
    config = {"factor": 3, "replay.warmup": 200}
    run = rbi.train(own.Doubled, "CartPole-v1", config, preset="quick", steps=400, serial=True)
    assert (run.config["factor"], "own/action" in set(run.metrics()["name"])) == (3, True)


def test_a_run_follows_its_algorithms_file_to_another_place(tmp_path):
    for place, steps in (("here", 10), ("l'été", 20)):
        (tmp_path / place).mkdir()
        file = f'"{shutil.copy(OWN, tmp_path / place)}"'
        assert train("Doubled", f"--run-dir {tmp_path}/run", steps=steps, file=file) == 0
    shutil.rmtree(tmp_path / "here")
    assert commands.rbi(f"eval {tmp_path}/run") == 0
    assert RunDirectory(tmp_path / "run").record().identity.algorithm == "own.py:Doubled"


@pytest.mark.parametrize(
    "name, options, message",
    [
        ("Dubled", "", "Did you mean Doubled"),
        ("tower", "", "subclass of rbi.Algorithm"),
        ("Doubled", "--set factor=much", "factor"),
        ("StubbornPpo", "", "can't have a `policy`"),
        ("Baseless", "", "base can't be 'sarsa'"),
        ("Clashing", "", "is a setting of dqn"),
        ("Untyped", "", "needs a type"),
        ("SecondQ", "", "can't add 'q'"),
        ("Misspelt", "", "n_step"),
        ("Doubled", "--set network.encoder=resnet", "module:name"),
        ("Doubled", f"--set network.encoder={OWN}:flat", "Return one tensor"),
        ("Doubled", f"--set network.encoder={OWN}:math", "is not an encoder"),
        ("Doubled", f"--set network.encoder={OWN}:tower --set network.kwargs.w=1", "takes width"),
        ("Doubled", "--set network.kwargs.width=1", "Set network.encoder"),
    ],
)
def test_a_mistake_is_refused_before_a_run_is_made(name, options, message, capsys):
    assert train(name, options) == 2
    assert message in capsys.readouterr().err
    assert not runs()


@pytest.mark.parametrize(
    "name, message",
    [("Averaged", "Take no mean"), ("Detached", "no gradient"), ("Logits", "sum to 1")],
)
def test_a_wrong_result_is_named(name, message, capsys):
    assert train(name) != 0
    assert message in capsys.readouterr().err


def test_a_subclass_changes_the_critics_loss_and_a_games_preset():
    batch, found = continuous.steps([1, 2], action=[0.5, -0.5]), []
    for algorithm in ("sac", f"{OWN}:Tripled"):
        found.append(
            Bare(algorithm).trainer.update(batch, Progress()).metrics["loss/gradient_norm"]
        )
    assert float(found[1] / found[0]) == pytest.approx(3, rel=1e-4)
    assert config_of(f"{OWN}:Tripled", game="Pendulum-v1").run.steps == 77

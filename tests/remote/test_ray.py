"""Actors on Ray nodes that share neither a ramdisk nor a run directory with the learner."""

import socket

import pytest

from rbi.runs.tables import read_table
from scripts.benchmarks import testbed
from scripts.benchmarks.testbed import ADDRESS, Testbed
from tests.support import commands
from tests.support.commands import ENDLESS, ENVS, SMALL, advance, metric, runs, small, wait_until

needs_namespaces = pytest.mark.skipif(not testbed.is_possible(), reason="needs namespaces and ip")


@pytest.fixture
def bed(tmp_path):
    with Testbed(tmp_path) as bed:
        yield bed


def actors_since(step):
    episodes = read_table(runs()[0], "episodes")
    return set(episodes["actor"][episodes["step"] > step])


@needs_namespaces
@pytest.mark.timeout(900)
def test_training_goes_on_when_a_node_is_replaced_and_the_learner_is_resumed(bed, shell):
    first, alone = bed.add_node(cpus=1), f"{ENDLESS} --set eval.workers=0"
    learner = shell.rbi(f"learner ape demo CartPole-v1 {alone}", bed.head.under)
    relay = shell.rbi(f"actors ape demo CartPole-v1 --ray {ADDRESS}", bed.head.under)
    advance()
    assert first.run("ls", "-A", runs()[0].path.parents[2]) == ""

    first.kill()
    bed.add_node(cpus=1)
    wait_until(lambda: "was lost with its process or its node" in relay.output)
    advance()

    (process,) = learner.children()
    process.kill()
    learner.wait()
    resumed_at = read_table(runs()[0], "episodes")["step"].max() + 2000
    shell.rbi(f"resume {runs()[0].path} --n-actors 1", bed.head.under)
    wait_until(lambda: actors_since(resumed_at) == {0, 1})
    assert commands.rbi(f"stop {runs()[0].path}") == 0
    assert relay.finish() == 0
    assert metric(runs()[0], "replay/ratio")[2:].mean() == pytest.approx(2, rel=0.1)


@needs_namespaces
@pytest.mark.timeout(900)
def test_weights_are_sent_once_per_node_and_a_failing_environment_is_explained(bed, shell):
    node, on_ray = bed.add_node(cpus=2), f"--ray {ADDRESS} --n-actors 2 --set eval.workers=0"
    before = node.traffic()[0]
    options = f"{small('ppo')} --set network.hidden=[512,512] --steps 3840"
    assert shell.rbi(f"train ppo demo CartPole-v1 {options} {on_ray}", bed.head.under).finish() == 0
    run = runs()[0]
    size, versions = next(run.snapshots.iterdir()).stat().st_size, 3840 / 128
    assert 0.8 < (node.traffic()[0] - before) / (size * versions) < 1.2
    assert metric(run, "actors/count").max() == 2
    assert metric(run, "actors/dropped_steps")[-1] < 1000
    assert run.record().latest.config["actors.count"] == "auto"

    failing = shell.rbi(f"train ape demo {ENVS}:NotANumber {SMALL} {on_ray}", bed.head.under)
    assert failing.finish() == 1
    assert "The other 1 go on without it" in failing.output
    assert failing.output.endswith(f"--ray {ADDRESS} --n-actors 2\n")
    assert "holds NaN or infinity" in failing.output.partition("Error:")[2]


@needs_namespaces
@pytest.mark.timeout(900)
def test_the_pool_of_self_play_reaches_actors_on_a_node(bed, shell):
    bed.add_node(cpus=1)
    options = f"{SMALL} --steps 3000 --ray {ADDRESS} --n-actors 1 --set eval.workers=0"
    options += " --set eval.every=256 --set self_play.swap_every=64 --set self_play.newest=0"
    command = f"train ape demo {commands.TIC_TAC_TOE} {options}"
    assert shell.rbi(command, bed.head.under).finish() == 0
    assert len(metric(runs()[0], "self_play/training_outcome"))


@pytest.mark.parametrize(
    "options, why",
    [
        ("--ray {closed}", "No Ray cluster answers"),
        ("--ray ray://{closed}", "HOST:PORT"),
        ("--ray auto --serial", "Leave out --serial or --ray"),
        ("--ray auto --n-actors 0", "from 1 to 4096"),
        ("--ray auto --actor-device cuda", "use CPUs"),
    ],
)
def test_a_cluster_that_cannot_work_is_refused_before_there_is_a_run(options, why, capsys):
    with socket.socket() as unused:
        unused.bind(("127.0.0.1", 0))
        options = options.format(closed=f"127.0.0.1:{unused.getsockname()[1]}")
        assert commands.rbi(f"train ape demo CartPole-v1 {options}") == 2
    assert why in capsys.readouterr().err
    assert not runs()

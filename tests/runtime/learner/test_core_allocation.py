import dataclasses

import pytest

from rbi.runtime.launch.setup import set_up
from rbi.runtime.system.resources import usable_cores
from tests.support.building import config_of
from tests.support.commands import ENDLESS, FAULTY, metric, runs, wait_until


@pytest.fixture
def divide(monkeypatch):
    def divide(cores, algorithm="ape", values=(), has_images=True, on_gpu=False):
        monkeypatch.setattr("rbi.runtime.launch.setup.usable_cores", lambda: cores)
        allocation = set_up(config_of(algorithm, values)).allocation
        return dataclasses.replace(
            allocation, free_memory=2**40, has_images=has_images, on_gpu=on_gpu
        )

    return divide


@pytest.mark.parametrize("cores", [2, 8, 64])
@pytest.mark.parametrize("actor_cost", [0.5, 1, 3, 1000])
def test_the_division_settles_near_the_quickest_there_is(cores, actor_cost, divide):
    """In a model where a step costs the learner 1, and both sides scale with their cores."""
    allocation = divide(cores)

    def speed(actors):
        return min(actors / actor_cost, max(cores - actors, 1), cores / (1 + actor_cost))

    actors = allocation.first_actors
    for _ in range(3):
        actors = allocation.actors(actors, waiting=1 - speed(actors) / allocation.threads(actors))
    assert speed(actors) >= 0.8 * max(map(speed, range(1, cores + 1)))


def test_a_busy_learner_keeps_its_cores_and_given_numbers_stand(divide):
    assert (divide(16).first_actors, divide(16).actors(4, 0.05), divide(16).threads(4)) == (
        4,
        4,
        12,
    )
    fixed = divide(16, values={"actors.count": 3, "learner.threads": 2})
    assert (fixed.first_actors, fixed.actors(3, 0.9), fixed.threads(3)) == (3, 3, 2)
    assert divide(16, on_gpu=True).threads(14) == 1
    assert divide(16, has_images=False).actors(4, 0.5) == 8


@pytest.mark.parametrize("on_gpu, on_images", [(False, 4), (True, 8)])
def test_a_run_that_a_replay_ratio_paces_starts_few_actors(divide, on_gpu, on_images):
    assert divide(128, on_gpu=on_gpu).first_actors == on_images
    assert divide(128, has_images=False, on_gpu=on_gpu).first_actors == 1


def test_an_unpaced_run_on_a_gpu_starts_as_many_actors_as_cores_and_memory_allow(divide):
    unpaced = dataclasses.replace(divide(128, on_gpu=True), replay_ratio=0)
    assert dataclasses.replace(unpaced, free_memory=2**40).first_actors == 126
    assert dataclasses.replace(unpaced, free_memory=8 * 2**30).first_actors == 16


def test_where_the_sides_take_turns_each_gets_all_the_cores_that_it_can_use(divide):
    allocation = divide(16, "ppo", {"batch": 3072, "actors.num_envs": 16, "actors.chunk_steps": 32})
    assert (allocation.threads(4), allocation.actors(4, 0.2)) == (16, 6)


@pytest.mark.skipif(usable_cores() < 2, reason="There is no core to add an actor for.")
def test_a_slow_environment_gets_more_actors(shell):
    run = shell.rbi(f"train ape demo {FAULTY}:Slow {ENDLESS} --set eval.workers=0")
    wait_until(lambda: "more actor(s) start" in run.output)
    wait_until(lambda: len(set(metric(runs()[0], "actors/count"))) > 1)


def test_a_learner_of_vectors_takes_a_second_thread_only_for_heavy_updates(divide):
    def threads(cores, **values):
        return divide(cores, "ape", values, has_images=False).threads(1)

    heavy = {"batch": 256, "replay_ratio": 256}
    assert [threads(2), threads(1, **heavy), threads(2, **heavy)] == [1, 1, 2]

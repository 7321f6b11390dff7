import numpy as np
import pytest

from rbi.config.overrides import Override, read_file
from rbi.config.render import to_toml
from rbi.config.resolve import overridden
from rbi.errors import RbiError
from tests.support.building import Bench, config_of
from tests.support.commands import ENVS, metric, rbi, runs, train


def test_a_schedule_starts_from_the_setting_and_follows_a_resume():
    options = "--set optimiser.lr=0.5 --set 'schedule.optimiser.lr=[[0.5, 0.1], [1, 0.3]]'"
    assert train(options, steps=1024) == 0
    assert rbi("resume demo --serial --steps 2048") == 0
    (run,) = runs()
    expected = [0.3, 0.1, 0.2, 0.3, 0.15, 0.2, 0.25, 0.3]
    assert metric(run, "schedule/optimiser.lr") == pytest.approx(expected)
    assert run.record().latest.config["optimiser.lr"] == 0.5


def test_the_trainer_uses_the_scheduled_value():
    def loss(values):
        bench = Bench("a2c", values | {"batch": 30, "steps": 60})
        bench.learner.add_chunk(next(bench.chunks(1)))
        return bench.learner.step()["loss/total"]

    scheduled = loss({"entropy_weight": 0, "schedule.entropy_weight": [[1, 4]]})
    assert scheduled == pytest.approx(loss({"entropy_weight": 2}))
    assert scheduled < loss({"entropy_weight": 0}) - 1


def test_actors_follow_a_schedule():
    options = "--set exploration.decay_steps=0 --set exploration.epsilon=1 --set optimiser.lr=0.03"
    options += " --set 'schedule.exploration.epsilon=[[0.4, 1], [0.5, 0]]'"
    assert train(options, "dqn", f"{ENVS}:Doors", 2048) == 0
    scores = metric(runs()[0], "episodes/score_mean")
    np.testing.assert_allclose([scores[2], scores[-1]], [1, 2], atol=0.15)


@pytest.mark.parametrize("key, value", [("schedule", {}), ("schedule.replay.weight_exponent", [])])
def test_a_presets_schedule_can_be_removed_for_good(key, value, tmp_path):
    (tmp_path / "c.toml").write_text(to_toml(config_of("rainbow", {key: value})))
    config = overridden(config_of("rainbow"), read_file(tmp_path / "c.toml"))
    assert not any(config.agent.schedule.values())
    assert any(config_of("rainbow").agent.schedule.values())


@pytest.mark.parametrize(
    "key, points, message",
    [
        ("batch", [[1, 64]], "These can: .*optimiser.lr"),
        ("optimiser.lr", [[1, -1]], "optimiser.lr"),
        ("optimiser.lr", [[0.5, 1], [0.5, 2]], "fractions rising"),
        ("optimiser.lr", [[10_000, 1]], "schedule"),
        ("optimiser.lr", 0.1, "schedule"),
    ],
)
def test_a_wrong_schedule_is_refused(key, points, message):
    with pytest.raises(RbiError, match=message):
        overridden(config_of("dqn"), [Override(f"schedule.{key}", points, "here")])

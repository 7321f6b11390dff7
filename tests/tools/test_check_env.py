import pytest

import rbi
from rbi.algorithms.registry import CONTINUOUS, ON_POLICY, Q_LEARNERS
from tests.support import commands, flawed
from tests.support.commands import ENVS


def test_the_report_says_what_the_environment_does():
    report = rbi.check_env(lambda: flawed.SpaceOfItsOwn(), {"env.frame_skip": 2}, episodes=2)
    assert report.observations == {
        "observation/place": "a vector of 6, read by fully connected layers"
    }
    assert (report.scores, report.lengths, report.endings) == ([5, 5], [3, 3], ["terminated"] * 2)
    assert (report.reward_range, report.mask, report.repeatable) == ((1, 2), "none", True)
    assert report.algorithms == [*Q_LEARNERS, "pqn", *ON_POLICY]
    assert any("observation/order is left out" in note for note in report.notes)


@pytest.mark.parametrize(
    "arguments, phrases",
    [
        ("pong --max-steps 5", ["84x84 image with 1 channel(s), 4 of them stacked", "No episode"]),
        ("Pendulum-v1 --episodes 1", ["in 200 steps, truncated", "scaled from", CONTINUOUS[0]]),
        (f"{ENVS}:Masked", ["% of the actions on average"]),
        (f"{ENVS}:Unbounded", ["no finite bounds"]),
        (f"{flawed.__file__}:GlobalDice", ["Seed repeats"]),
        (f"{flawed.__file__}:ClockDice", ["does NOT repeat", "self.np_random"]),
        (f"{flawed.__file__}:Straying", ["Gymnasium's checker:", "within the observation space"]),
    ],
)
def test_the_command_names_what_matters(arguments, phrases, capsys):
    assert commands.rbi(f"check-env {arguments}") == 0
    output = " ".join(capsys.readouterr().out.split())
    assert [phrase for phrase in phrases if phrase not in output] == []
    assert "a masked action" not in output


@pytest.mark.parametrize(
    "arguments, message",
    [(f"{flawed.__file__}:FourResults", "old Gym"), ("CartPole-v1 --set batch=3", "only env.*")],
)
def test_a_fault_is_an_error(arguments, message, capsys):
    assert commands.rbi(f"check-env {arguments}") == 2
    assert message in capsys.readouterr().err

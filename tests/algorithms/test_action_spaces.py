"""Each kind of action space, with the algorithms and the tools that support it."""

import itertools
from pathlib import Path

import numpy as np
import pytest
import torch

import rbi
from rbi.algorithms.registry import ON_POLICY, Q_LEARNERS, fitting_algorithms
from rbi.analysis.watching.scene import Scene
from rbi.envs.games import probe_spaces
from rbi.envs.settings import EnvSettings
from rbi.interfaces import ActionSpec
from rbi.networks.core import encoded_action
from rbi.networks.joint_actions import JointActions
from rbi.runs.checkpoints import Checkpoints
from rbi.runs.data_sets import DataSet
from tests.support import action_envs, commands
from tests.support.commands import ENVS, metric, runs, small
from tests.support.data import TINY

TASKS = Path(action_envs.__file__)
BEST = {"Dials": [1, 0.75]}
FAST = "--set optimiser.lr=0.01 --set eval.every=1e9"


@pytest.fixture(autouse=True)
def in_a_temporary_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def rewards_of(task, run="demo"):
    """Return the mean reward of a run's policy for each cue, through `load_policy`."""
    policy = rbi.load_policy(run, seed=0)
    env, rewards = policy.make_env(), ([], [])
    for seed in range(40):
        cue, _ = env.reset(seed=seed)
        policy.reset()
        mask = env.unwrapped.action_masks() if task in ("Dials", "Mixed") else None
        rewards[cue].append(env.step(policy.act(cue, action_mask=mask))[1])
    return [np.mean(one) for one in rewards]


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, task",
    [
        *(("ppo", task) for task in ("Switches", "Mixed", "Widest", "AtLeastFive")),
        *itertools.product(("dqn", "rbi"), ("Switches", "Dials")),
        ("sac", "TwoArms"),
    ],
)
def test_the_best_action_is_learnt(algorithm, task):
    # RBI improves on the policies in its replay buffer, so a small buffer lets it move quickly.
    more, steps = ("epochs=4", 4096) if algorithm == "ppo" else ("replay.capacity=512", 2500)
    options = f"{FAST} --set {more}"
    assert commands.train(options, algorithm, f"{TASKS}:{task}", steps) == 0
    assert rewards_of(task) == pytest.approx(BEST.get(task, [1, 1]), abs=0.1)


@pytest.mark.parametrize("algorithm", ["rbi", "ape", "rainbow"])
def test_a_q_learner_trains_on_parts_exactly_as_on_their_numbered_combinations(algorithm):
    for task in ("Dials", "NumberedDials"):
        options = "--set exploration.longest_repeat=3"
        assert commands.train(options, algorithm, f"{TASKS}:{task}", steps=300) == 0
    by_part, numbered = (Checkpoints(run).weights("last") for run in runs())
    assert by_part.values["updates"] > 10
    np.testing.assert_equal(dict(by_part.arrays), dict(numbered.arrays))


@pytest.mark.slow
def test_offline_learns_joint_actions_from_what_ppo_recorded():
    game = f"{TASKS}:Dials"
    assert commands.train("", "ppo", game, steps=128) == 0
    assert commands.rbi("record demo --episodes 300 --out data --seed 0") == 0
    options = f"{TINY} {FAST} --data data --steps 12800 --set rbi.step=greedy"
    assert commands.rbi(f"train offline fitted {game} {options}") == 0
    assert rewards_of("Dials", "fitted") == BEST["Dials"]


@pytest.mark.slow
def test_gail_imitates_mixed_actions():
    game = f"{TASKS}:Mixed"
    assert commands.train(f"{FAST} --set epochs=4", "ppo", game, 4096) == 0
    assert commands.rbi("record demo --episodes 100 --out data --seed 0") == 0
    options = f"{small('gail')} {FAST} --set discriminator.lr=0.003 --data data --steps 6144"
    assert commands.rbi(f"train gail imitator {game} --serial {options}") == 0
    assert min(rewards_of("Mixed", "imitator")) > 0.7  # Random play gets about 0.


@pytest.mark.parametrize(
    "algorithm, options",
    [
        *(pytest.param(name, "", marks=pytest.mark.slow) for name in Q_LEARNERS),
        ("dqn", "--set exploration.longest_repeat=5 --set replay.draw=fresh --set batch=64"),
    ],
)
def test_no_q_learner_takes_a_masked_combination(algorithm, options):
    options += " --set env.kwargs.parts=[3,4] --set network.convolutions=[[4,4,4]]"
    assert commands.train(options, algorithm, f"{ENVS}:Masked", steps=300) == 0
    assert np.isfinite(metric(runs()[0], "loss/q")).all()
    assert sum(metric(runs()[0], f"shares/{i}")[0] for i in range(3, 7)) == pytest.approx(1)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm, task", [("ppo", "Mixed"), ("rbi", "Dials"), ("ppo", "Dials")])
def test_the_viewer_draws_it_and_a_data_set_holds_it_by_part(algorithm, task):
    assert commands.train("", algorithm, f"{TASKS}:{task}", steps=256) == 0
    scene = Scene(runs()[0], seed=0)
    assert scene.advance().size == (960, 540)
    assert commands.rbi("record demo --episodes 2 --out data") == 0
    (chunk,), _ = DataSet("data").episodes()
    expected = ((3,), np.float32) if task == "Mixed" else ((2,), np.int32)
    assert (chunk["action"].shape[-1:], chunk["action"].dtype) == expected


def test_the_shares_of_mixed_actions_count_choices_and_bounds_apart():
    assert commands.train("--set optimiser.lr=1e-9", "ppo", f"{TASKS}:Mixed", steps=256) == 0
    shares = [metric(runs()[0], f"shares/{name}")[0] for name in (*range(5), "at_bounds")]
    # A standard normal number lies outside [-1, 1] with the probability 0.32.
    assert shares == pytest.approx([0.5, 0.5, 0, 0.5, 0.5, 0.32], abs=0.1)


@pytest.mark.parametrize(
    "task, action, expected",
    [
        ("Mixed", [2, 1, -3], [0, 0, 1, 0, 1, -1]),
        ("Widest", [-3], [-3]),
        ("AtLeastFive", [-3], [-1]),
        ("AtLeastFive", [3], [3]),
    ],
)
def test_a_network_sees_an_action_clipped_only_where_the_environment_does(task, action, expected):
    spec = probe_spaces(f"{TASKS}:{task}", EnvSettings()).actions
    assert encoded_action(torch.tensor([[action]]).float(), spec)[0, 0].tolist() == expected


def test_joint_actions_are_all_combinations_in_order():
    joint = JointActions(ActionSpec(9, "MultiDiscrete", (2, 4, 3)))
    combinations = np.array(list(itertools.product(range(2), range(4), range(3))))
    allowed = np.array([1, 1, 0, 1, 0, 1, 1, 0, 1], bool)

    assert joint.action(np.arange(joint.count)).tolist() == combinations.tolist()
    assert joint.index(combinations).tolist() == list(range(24))
    assert joint.index(torch.tensor(combinations)).tolist() == list(range(24))
    expected = [allowed[a] and allowed[2 + b] and allowed[6 + c] for a, b, c in combinations]
    assert joint.mask(torch.tensor(allowed)).tolist() == expected


@pytest.mark.parametrize(
    "switches, expected", [(10, Q_LEARNERS + ON_POLICY), (11, ON_POLICY), (10**6, ON_POLICY)]
)
def test_q_learners_fit_up_to_1024_combinations(switches, expected):
    spec = ActionSpec(2 * switches, "MultiDiscrete", (2,) * switches)
    assert tuple(fitting_algorithms(spec)) == expected


@pytest.mark.parametrize(
    "algorithm, task, cause",
    [
        ("sac", "Widest", "1,000,000,000 or more counts as none"),
        ("ensemble", "AtLeastFive", "no finite bounds on one side or both"),
        ("rbi", "Mixed", "mix discrete and continuous parts"),
        ("td3", "Mixed", "mix discrete and continuous parts"),
    ],
)
def test_a_refusal_names_the_cause_and_the_algorithms_that_fit(algorithm, task, cause, capsys):
    assert commands.train("", algorithm, f"{TASKS}:{task}") == 2
    message = capsys.readouterr().err
    assert cause in message
    assert message.endswith("Use ppo, reinforce, a2c, a3c.\n")
    assert not runs()

"""Relabelled samples against the episodes that they come from."""

from collections import Counter

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from scipy import stats

from rbi.envs.games import make_envs
from rbi.envs.goals import GoalFunctions
from rbi.envs.settings import EnvSettings
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.interfaces import BatchSpec, ReplayPlan
from rbi.runtime.actor.actor import Actor
from tests.support.commands import CHECKOUT, ENVS, metric, runs, train
from tests.support.experience import RandomPolicy

REACH = f"{CHECKOUT}/scripts/goal_task.py:Reach"


class Walk(gymnasium.Env):
    """Walks from 0 to 6, where it ends: at its goal, or if `goal` is further, by a fall."""

    action_space = spaces.Discrete(4)
    observation_space = spaces.Dict(
        achieved_goal=spaces.Box(0, 99, (1,)), desired_goal=spaces.Box(0, 99, (1,))
    )

    def __init__(self, goal):
        self.goal = np.array([goal], np.float32)

    def reset(self, seed=None, options=None):
        self.place = np.zeros(1, np.float32)
        return {"achieved_goal": self.place, "desired_goal": self.goal}, {}

    def step(self, action):
        self.place = self.place + 1
        obs = {"achieved_goal": self.place, "desired_goal": self.goal}
        return obs, self.compute_reward(self.place, self.goal, {}), self.place[0] == 6, False, {}

    def compute_reward(self, achieved, desired, info):
        return 100 * desired[..., 0] + achieved[..., 0]


class EndingWalk(Walk):
    def compute_terminated(self, achieved, desired, info):
        return achieved[0] == desired[0]


def sample(name, goal, share=1.0, most=100, n_step=1):
    """Where each of 3,000 windows starts, its goal, and the batch."""
    game, settings = f"{__file__}:{name}", EnvSettings(kwargs={"goal": goal})
    envs, rng = make_envs(game, 2, settings), np.random.default_rng(0)
    window = BatchSpec(batch=3000, n_step=n_step)
    plan = ReplayPlan(capacity=200, hindsight=share, hindsight_steps=most)
    replay = ReplayBuffer(window, plan, 2, rng, GoalFunctions(game, settings))
    start = envs.reset(np.arange(2))
    actor = Actor(RandomPolicy(rng), window, 2, envs.spaces.actions, [0, 1], np.ones(2), start)
    for _ in range(6):  # Chunks of 4 steps cut the episodes, and end with one.
        for _ in range(4):
            actor.observe(envs.step(actor.act()))
        replay.add(Chunk(actor.flush()))
    replay.sample()  # Must leave replay as it was.
    batch = replay.sample().batch
    goals = batch["observation/desired_goal"][:, :, 0]
    assert (goals == goals[:1, :, :1]).all()
    return batch["observation/achieved_goal"][0, :, 0, -1].astype(int), goals[0, :, 0], batch


@pytest.mark.parametrize("most", [100, 3])
def test_the_goal_is_any_future_state_of_the_same_episode(most):
    place, goal, _ = sample("Walk", 50, most=most)
    for start in range(6):
        counts = Counter(goal[place == start].tolist())
        assert sorted(counts) == list(range(start + 1, min(start + most, 6) + 1))
        assert len(counts) == 1 or stats.chisquare(list(counts.values())).pvalue > 0.001


def test_a_fraction_is_relabelled_and_its_rewards_are_recomputed():
    place, goal, batch = sample("Walk", 50, share=0.8, n_step=3)
    assert (goal != 50).mean() == pytest.approx(0.8, abs=0.03)
    for step in range(3):
        inside = place + step < 6
        np.testing.assert_equal(
            batch["reward"][step][inside], (100 * goal + place + step + 1)[inside]
        )


@pytest.mark.parametrize("name, old_goal", [("EndingWalk", 6), ("EndingWalk", 50), ("Walk", 6)])
def test_terminations_follow_the_new_goal_unless_they_have_another_cause(name, old_goal):
    place, goal, batch = sample(name, old_goal, n_step=3)
    for step in range(3):
        reached = place + step + 1
        at_goal = (reached == goal) & (name == "EndingWalk")
        other_cause = (reached == 6) & ((name, old_goal) != ("EndingWalk", 6))
        inside = reached <= 6
        np.testing.assert_equal(batch["terminated"][step][inside], (at_goal | other_cause)[inside])


@pytest.mark.parametrize(
    "algorithm, game", [("sac", REACH), ("dqn", f"{__file__}:Walk --set env.kwargs.goal=9")]
)
def test_both_families_train_with_it(algorithm, game):
    assert train("--set replay.hindsight=0.8", algorithm, game, steps=300) == 0


def test_a_share_of_data_trains_with_it(tmp_path):
    assert train(f"--run-dir {tmp_path}/source", "sac", REACH, steps=128) == 0
    options = f"--set replay.hindsight=0.8 --data {tmp_path}/source --set data.share=0.5"
    assert train(options, "sac", REACH, steps=256) == 0
    assert np.isfinite(metric(runs()[0], "loss/q")).tolist() == [True]


@pytest.mark.parametrize(
    "algorithm, game, words",
    [
        ("sac", "Pendulum-v1", "needs a goal environment"),
        ("ape", "pong", "needs a goal environment"),
        ("r2d2", "CartPole-v1", "relabels single steps"),
        (
            "dqn",
            f"""{__file__}:Walk --set env.kwargs.goal=9 --set 'env.wrappers=["{ENVS}:Scaled"]'""",
            "reward was 1802.0, but compute_reward says 901.0",
        ),
    ],
)
def test_where_it_cannot_work_it_is_refused(algorithm, game, words, capsys):
    assert train("--set replay.hindsight=0.8", algorithm, game) == 2
    assert words in capsys.readouterr().err

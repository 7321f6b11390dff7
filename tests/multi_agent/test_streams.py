"""What actors send of scripted games, against tables that were worked out by hand."""

from collections import defaultdict

import numpy as np
import pytest

from rbi.envs.games import make_envs
from rbi.envs.multi_agent.openings import RandomOpenings
from rbi.envs.multi_agent.opponents import RandomOpponent
from rbi.envs.settings import EnvSettings
from rbi.experience.chunk import Chunk
from rbi.interfaces import MASK, OBSERVATION
from rbi.remote.ray_actor import RayActor
from rbi.runtime.common.messages import ACTOR, Role, Session
from rbi.runtime.launch.setup import set_up
from rbi.runtime.learner.learner import Learner
from tests.support.building import config_of
from tests.support.commands import GAMES, TIC_TAC_TOE, train

# Each agent's first observation, then (action, reward, next observation, terminated) for each step.
IN_TURNS = (
    [0, (0, 1 + 2 + 4, 30, False), (3, 0, 40, False), (4, 8 - 16, 60, True)],
    [11, (1, 10 + 20, 31, True)],
    [22, (2, 100 + 200 + 400, 52, False), (5, 800, 62, True)],
)
CUT_OFF = (  # When `a` would make its third step.
    [0, (0, 7, 30, False), (3, 0, 40, False)],
    IN_TURNS[1],
    [22, (2, 700, 42, False)],
)
AT_ONCE = (
    [0, (0, 1, 10, False), (1, 2, 20, False), (2, 4, 30, False)],
    [1, (0, 10, 11, False), (1, 20, 21, True)],
    [22, (2, 100, 32, False)],
)
TABLES = [
    ("InTurns", {}, IN_TURNS),
    ("InTurns", {"env.max_frames": 2}, CUT_OFF),
    ("AtOnce", {}, AT_ONCE),
]


def collect(game, values, algorithm="ape", chunks=6):
    """Return each stream's episodes but the last, in the tables' form, and all their summaries."""
    values = {"actors.num_envs": 3, "actors.chunk_steps": 5, "network.hidden": [8]} | values
    setup = set_up(config := config_of(algorithm, values, game))
    learner, actor = Learner(config, setup.algorithm, setup.hardware), RayActor()
    session = Session(algorithm=algorithm, game_id=game, config=config.values(), actors=1, launch=0)
    actor.attach(session, Role(name=ACTOR), slot=0, restarts=0)
    streams, summaries = defaultdict(list), []
    for chunk in (Chunk(actor.collect_chunk(learner.weights())) for _ in range(chunks)):
        seen = next(chunk[n] for n in chunk if n.startswith(OBSERVATION) and MASK not in n)
        owners = [segment.stream for segment in chunk.segments for _ in range(segment.rows)]
        fields = (chunk[name].tolist() for name in ("first", "action", "reward", "terminated"))
        for stream, view, first, action, reward, ended in zip(owners, seen, *fields, strict=True):
            if first:
                streams[stream].append([view.sum()])
            else:
                streams[stream][-1].append((action, reward, view.sum(), ended))
        summaries += chunk.episodes
    return [[one for one in all_[:-1] if len(one) > 1] for all_ in streams.values()], summaries


def totals(table):
    return {(sum(step[1] for step in rows[1:]), len(rows) - 1, not rows[-1][-1]) for rows in table}


@pytest.mark.parametrize("algorithm", ["ape", "r2d2"])
@pytest.mark.parametrize("game, values, table", TABLES)
def test_each_agent_is_a_stream_with_its_own_rewards(game, values, table, algorithm):
    streams, summaries = collect(f"{GAMES}:{game}", values, algorithm)
    for episodes, expected in zip(streams, table, strict=True):
        assert len(episodes) >= 3
        assert episodes == [expected] * len(episodes)
    assert {(one.score, one.length, one.capped) for one in summaries} == totals(table)


@pytest.mark.parametrize("game, values, table", TABLES)
def test_self_play_sends_the_learning_side_alone_and_sides_take_turns(game, values, table):
    streams, summaries = collect(f"{GAMES}:{game}", values | {"self_play.enabled": True})
    assert len(streams) == 3
    for first_side, episodes in enumerate(streams):
        assert len(episodes) >= 4
        assert episodes == [table[(first_side + n) % 3] for n in range(len(episodes))]
    assert {(one.score, one.length, one.capped) for one in summaries} == totals(table)


@pytest.mark.parametrize(
    "game, longest, expected",
    [
        # After one move `a` starts at its second turn. After two, `b` has no turn left.
        ("InTurns", 1, [*IN_TURNS, [30, *IN_TURNS[0][2:]]]),
        ("InTurns", 2, [*IN_TURNS, [30, *IN_TURNS[0][2:]], [31, (None, 30, 31, True)]]),
        ("AtOnce", 1, [*AT_ONCE, [10, *AT_ONCE[0][2:]], [11, *AT_ONCE[1][2:]]]),
    ],
)
def test_the_moves_of_a_random_opening_are_not_sent(game, longest, expected):
    values = {"self_play.enabled": True, "self_play.opening_moves": longest}
    streams, _ = collect(f"{GAMES}:{game}", values, chunks=20)
    found = {tuple(episode) for episodes in streams for episode in episodes}
    # The action of an agent that has already left is ignored.
    found = {(31, (None, *one[1][1:])) if one[0] == 31 else one for one in found}
    assert found == set(map(tuple, expected))


def test_an_opponent_starts_its_episode_after_the_opening():
    envs, seen = make_envs(f"{GAMES}:InTurns", 1, EnvSettings()), set()

    class Recorder(RandomOpponent):
        def act(self, turns):
            (views,) = (values for name, values in turns.observation.items() if name != MASK)
            seen.update(zip(views[:, 0].tolist(), turns.first.tolist(), strict=True))
            return super().act(turns)

    envs.choose_opponent = lambda _: Recorder(envs.spaces.actions)
    envs.openings = RandomOpenings(1, 1, 3, np.random.default_rng(0))
    observation = envs.reset(np.zeros(1, np.int32))
    for _ in range(100):
        observation = envs.step(observation[MASK].argmax(axis=1)).observation
    assert {view for view, first in seen if first} == {0, 11, 22, 30}
    assert {view for view, first in seen if not first} == {30, 40, 52}


@pytest.mark.parametrize("self_play", [True, False])
def test_the_loser_of_tic_tac_toe_gets_its_reward_after_the_winners_move(self_play):
    streams, _ = collect(TIC_TAC_TOE, {"self_play.enabled": self_play, "actors.num_envs": 4})
    rewards = set()
    for first, *steps in (episode for episodes in streams for episode in episodes):
        assert [step[1::2] for step in steps[:-1]] == [(0, False)] * (len(steps) - 1)
        _, reward, marks, terminated = steps[-1]
        made_the_last_move = marks % 2 != first % 2
        assert terminated
        assert reward == (1 if made_the_last_move else -1) or (reward, marks) == (0, 9)
        rewards.add(reward)
    assert rewards >= {1, -1}


@pytest.mark.parametrize(
    "game, options, message",
    [
        ("Unequal", "", "space of 'a' is Discrete(7), and that of 'c' is Discrete(8)"),
        ("Returning", "", "'b' is back after it left"),
        ("Vanishing", "", "neither terminated nor truncated"),
        ("Unlisted", "", "no possible_agents"),
        ("AtOnce", "--set env.frame_skip=2", "frame_skip"),
    ],
)
def test_a_game_that_breaks_the_conventions_is_refused(game, options, message, capsys):
    assert train(options, game=f"{GAMES}:{game}") != 0
    assert message in capsys.readouterr().err

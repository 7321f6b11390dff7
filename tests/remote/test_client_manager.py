"""What the server makes of its clients' calls, read from the store in place of a learner."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest

from rbi.algorithms.registry import CONTINUOUS
from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.games import find_game, probe_spaces
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.remote.client_manager import ClientManager
from rbi.remote.rpc_handler import TokenBucket
from rbi.remote.wire import Call, Step, as_arrays
from rbi.runtime.common.messages import ACTOR, REPORT, Session
from rbi.runtime.learner.learner import Learner
from rbi.store.store import Store
from tests.support.building import FLOAT32

LINE = {"observation": {"shape": [1]}, "action": {"choices": 3}}


class House:
    """A store with a learner that reads only when it is told to."""

    def __init__(self, folder, algorithm="dqn", spaces=LINE, game="outside/x", silence=60, **more):
        values = {"seed": 0, "env.kwargs": spaces, "actors.chunk_steps": 4, "network.hidden": [8]}
        overrides = [Override(*pair, "test") for pair in (values | more).items()]
        self.config = config = new_config(algorithm, find_game(game), "quick", overrides)
        self.learner = Learner(config, config.build(probe_spaces(game, config.run.env)), FLOAT32)
        self.store, self._launches = Store(folder / "me/rbi/store"), itertools.count()
        self.reception = ClientManager(most_clients=3, silence=silence)
        latest = SimpleNamespace(store=self.store.path)
        self.reception.run = SimpleNamespace(record=lambda: SimpleNamespace(latest=latest))
        self._numbers, self.dropped = itertools.count(), 0
        self.open()

    def open(self):
        names = {"algorithm": self.config.algorithm, "game_id": self.config.game}
        session = Session(
            **names, config=self.config.values(), actors=0, launch=next(self._launches)
        )
        self.store.create()
        self.store.put("weights", self.learner.weights())
        self.store.put("session", session.encode())
        self.reception.poll()

    def call(self, seen, length=0, end=None, mask=None, **more):
        """Each step earns 1. Returns the reply's arrays, or None if the client has to wait."""
        ends = {"terminated": end == "terminated", "truncated": end == "truncated"}
        step = Step(reward=1, score=length, length=length, **ends) if length else None
        call = Call(**{"client": "a", "number": next(self._numbers), "step": step, **more})
        masks = {} if mask is None else {"action_mask": np.array(mask)}
        self.reception.hear(call, as_arrays("observation", seen) | masks)
        if (answer := self.reception.answer(call)) is None:
            return None
        self.dropped += answer[0].dropped_steps
        return answer[1]

    def play(self, first, steps, end=None, **more):
        """An episode that shows first, first + 1, and so on. Returns the replies."""
        return [
            self.call([first + i], i, end if i == steps else None, **more) for i in range(steps + 1)
        ]

    def read(self, queue="chunks"):
        names = self.store.waiting(queue)
        letters = [self.store.read(queue, name) for name in names]
        for name in names:
            self.store.discard(queue, name)
        return list(map(Chunk if queue == "chunks" else REPORT.validate_json, letters))

    def tallied(self):
        self.reception.poll()
        tallies = self.read("reports")
        episodes = [(one.score, one.capped) for tally in tallies for _, one in tally.episodes]
        return sum(tally.dropped_steps for tally in tallies), episodes


def column(chunks, name):
    return np.concatenate([chunk[name] for chunk in chunks]).ravel().tolist()


def test_chunks_hold_what_the_client_saw_and_the_actions_that_it_was_given(tmp_path):
    house = House(tmp_path, n_step=1)
    replies = house.play(10, 3, "terminated") + house.play(20, 2, "truncated")
    house.call([0], leaving=True)
    chunks = house.read()
    assert column(chunks, "observation") == [10, 11, 12, 13, 20, 21, 22, 22, 22]
    assert column(chunks, "first") == [1, 0, 0, 0, 1, 0, 0, 1, 1]
    assert column(chunks, "terminated") == [0, 0, 0, 1, 0, 0, 0, 0, 0]
    actions = np.compress(np.logical_not(column(chunks, "first")), column(chunks, "action"))
    assert actions.tolist() == [reply["action"] for reply in replies if reply]
    episodes = [(one.score, one.capped) for chunk in chunks for one in chunk.episodes]
    assert episodes == [(3, False), (2, True)]
    assert not house.store.workers(ACTOR)


def test_a_repeated_call_is_recorded_once_and_gets_the_same_action(tmp_path):
    house = House(tmp_path)
    house.call([0], number=0)
    assert len({int(house.call([1], 1, number=1)["action"]) for _ in range(20)}) == 1
    house.call([0], leaving=True)
    assert sum(chunk.steps for chunk in house.read()) == 1


def test_a_paced_client_waits_until_the_learner_has_read(tmp_path):
    house = House(tmp_path)
    assert [reply is None for reply in house.play(0, 8)] == [False] * 8 + [True]
    assert len(house.read()) == 2
    assert house.call([8], 8, number=8) is not None
    assert house.tallied() == (0, [])


def test_a_client_that_comes_anew_for_each_episode_is_paced_too(tmp_path):
    house = House(tmp_path)
    for client in "ab":
        assert None not in house.play(0, 2, "terminated", client=client)
        house.call([0], client=client, leaving=True)
    assert house.call([0], client="c") is None


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_in_real_time_every_step_is_either_sent_or_counted(tmp_path, algorithm):
    house = House(tmp_path, algorithm)
    assert None not in house.play(0, 20, "terminated", real_time=True)
    kept = house.read()
    assert None not in house.play(100, 4, real_time=True)
    (after_gap,) = house.read()
    assert len(kept) == (2 if algorithm == "dqn" else 1)
    assert house.tallied() == (20 - 4 * len(kept), [(20, False)])
    assert house.dropped == 20 - 4 * len(kept)
    assert (after_gap.segments[0].start, after_gap.origin.number) == (21, 5)


def test_while_the_learner_is_gone_only_a_client_in_real_time_plays_on(tmp_path):
    house = House(tmp_path)
    house.play(0, 1, client="paced")
    house.play(0, 1, real_time=True)
    house.store.remove()
    house.reception.poll()
    assert house.call([2], 2, client="paced") is None
    assert None not in [house.call([i], i, real_time=True) for i in range(2, 9)]
    house.open()
    assert house.call([2], 2, client="paced") is not None
    house.call([3], 3, "terminated", client="paced")
    house.call([0], client="paced", leaving=True)
    assert house.tallied() == (8 + 2 + 1, [])
    (chunk,) = house.read()
    assert [one.score for one in chunk.episodes] == [3], "the whole episode's"


@pytest.mark.parametrize("steps", [3, 4], ids=["within a chunk", "between chunks"])
def test_all_of_a_silent_clients_steps_are_trained_on_as_an_episode_that_was_cut_off(
    tmp_path, steps
):
    house = House(tmp_path, "ape", silence=0.05, n_step=5)
    house.play(0, steps)
    time.sleep(0.06)
    assert house.tallied() == (0, [(steps, True)])
    assert house.reception.is_empty
    for chunk in house.read():
        house.learner.add_chunk(chunk)
    batch = house.learner.source.replay.sample().batch
    assert set(batch["observation"][0].ravel()) == set(range(steps))
    assert set(batch["observation"][1].ravel()) == {steps}
    assert not batch["terminated"].any()


def test_a_start_cuts_off_the_episode_under_way_and_starts_alone_leave_no_rows(tmp_path):
    house = House(tmp_path, n_step=1)
    house.play(0, 2)
    for _ in range(50):
        house.call([5])
    house.play(10, 4)
    assert house.tallied() == (0, [(2, True)])
    assert column(house.read(), "observation") == [0, 1, 2, 5, 2, 2, 10, 11, 12, 13, 14]


def test_each_client_has_its_own_exploration(tmp_path):
    house = House(tmp_path, "ape", **{"exploration.decay_steps": 0, "actors.unread_chunks": 99})
    choices = {
        base: {
            int(house.call([0], client=str(base), exploration={"epsilon": base})["action"])
            for _ in range(30)
        }
        for base in (0, 1)
    }
    assert (len(choices[0]), len(choices[1])) == (1, 3)
    house.play(0, 4, "terminated", rank=0.9)
    assert house.read()[0].episodes[0].rank == 0.9
    with pytest.raises(RbiError, match="--max-clients"):
        house.call([0], client="one too many")


def test_clients_take_places_along_the_ladder(tmp_path):
    house = House(tmp_path)
    for client in "abc":
        house.play(0, 4, "terminated", client=client)
    assert [chunk.episodes[0].rank for chunk in house.read()] == [0.5, 0.25, 0.75]


@pytest.mark.parametrize(
    "seen, more, message",
    [
        ([1, 2], {}, r"shape \(2,\).*shape \(1,\)"),
        ([np.nan], {}, "NaN or infinity"),
        ([1e300], {}, "float32"),
        ({"x": [1]}, {}, "got observation/x"),
        ([1], {"step": Step(reward=1e39, terminated=0, truncated=0, score=0, length=1)}, "reward"),
        ([1], {"client": "b", "exploration": {"epsilon": 7}}, "exploration.epsilon can't be 7"),
        ([1], {"client": "b", "exploration": {"env.wrappers": ["os:system"]}}, "no setting"),
    ],
)
def test_a_wrong_call_is_refused_and_changes_nothing(tmp_path, seen, more, message):
    house = House(tmp_path)
    house.call([0])
    with pytest.raises(RbiError, match=message):
        house.call(seen, 1, **more)
    for i in range(1, 5):
        house.call([i], i)
    assert column(house.read(), "observation") == [0, 1, 2, 3, 4]
    assert len(house.store.workers(ACTOR)) == 1


def test_nested_observations_images_and_masks(tmp_path):
    parts = {"camera": {"image": [36, 36]}, "gear": {"choices": 3}}
    house = House(tmp_path, spaces={"observation": parts, "action": {"choices": 4}, "masked": True})
    good = {"camera": np.full((36, 36), 200), "gear": 2}
    assert {int(house.call(good, mask=[0, 0, 1, 0])["action"]) for _ in range(10)} == {2}
    for wrong in ({"camera": good["camera"] / 255}, {"camera": good["camera"] * 2}, {"gear": 3}):
        with pytest.raises(RbiError, match="whole numbers"):
            house.call(good | wrong, mask=[1] * 4)
    with pytest.raises(RbiError, match="action mask"):
        house.call(good)


def test_a_tuple_of_choices(tmp_path):
    house = House(tmp_path, spaces={}, game="Blackjack-v1")
    house.call((14, 10, 0))
    house.call((15, 10, 0), 1, "terminated")
    house.call([0], leaving=True)
    assert np.flatnonzero(house.read()[0]["observation"][0]).tolist() == [14, 32 + 10, 32 + 11]


@pytest.mark.parametrize(
    "algorithm",
    ["rbi", "rbi_rnn", "r2d2", "iqn_lstm", "ppo", "reinforce", "a3c", "sac", "ensemble"],
)
def test_every_family_can_train_on_what_clients_play(tmp_path, algorithm):
    is_continuous = algorithm in CONTINUOUS
    spaces = LINE | ({"action": {"low": [10, -1], "high": [20, 1]}} if is_continuous else {})
    replay = {} if algorithm in ("ppo", "reinforce", "a3c") else {"replay.warmup": 16}
    house, actions = House(tmp_path, algorithm, spaces, batch=8, **replay), []
    for step in range(300):
        length = step % 7
        for _ in range(2):  # It may have to wait for the learner, and call again.
            end = "terminated" if length == 6 else None
            reply = house.call([length], length, end, number=step, leaving=step == 150)
            for chunk in house.read():
                house.learner.add_chunk(chunk)
        actions += reply.values()
    assert house.learner.source.can_train
    assert np.isfinite(house.learner.step()["loss/total" + "_td3" * (algorithm == "ensemble")])
    if is_continuous:
        assert 10 <= np.min(actions, axis=0)[0] < np.max(actions, axis=0)[0] <= 20


def test_the_allowance_refills_at_its_rate_and_saves_a_second_at_most(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("rbi.remote.rpc_handler.time", SimpleNamespace(monotonic=lambda: now[0]))
    allowance, allowed = TokenBucket(8), []
    for now[0] in (0.0, 0.25, 100.0):
        allowed.append(sum(allowance.spend() for _ in range(50)))
    assert allowed == [8, 2, 8]

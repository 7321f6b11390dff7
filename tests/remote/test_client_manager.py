"""The chunks and reports that the server writes to the store for its clients' calls."""

import itertools
import time
from types import SimpleNamespace

import numpy as np
import pytest
import torch

from rbi.algorithms.q_learning.policy import QPolicy
from rbi.algorithms.registry import CONTINUOUS
from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.games import find_game, probe_spaces
from rbi.errors import RbiError
from rbi.experience.chunk import Chunk
from rbi.remote.client_manager import ClientManager
from rbi.remote.rpc_handler import TokenBucket
from rbi.remote.wire import Call, Reply, Step, as_arrays, join_action
from rbi.runs.packing import pack, unpack
from rbi.runtime.common.messages import ACTOR, REPORT, Session
from rbi.runtime.learner.learner import Learner
from rbi.store.store import Store
from tests.support import action_envs
from tests.support.building import FLOAT32

SPACES = {"observation": {"shape": [1]}, "action": {"choices": 3}}
GOES_ON = {"terminated": False, "truncated": False}


class FakeRun:
    """A client manager, a store, and a learner that reads only when it is told to."""

    def __init__(
        self, folder, algorithm="dqn", spaces=SPACES, game="outside/x", silence=60, **more
    ):
        values = {"seed": 0, "env.kwargs": spaces, "actors.chunk_steps": 4, "network.hidden": [8]}
        overrides = [Override(*pair, "test") for pair in (values | more).items()]
        self.config = config = new_config(algorithm, find_game(game), "quick", overrides)
        self.learner = Learner(config, config.build(probe_spaces(game, config.run.env)), FLOAT32)
        self.store, self._launches = Store(folder / "me/rbi/store"), itertools.count()
        self.manager = ClientManager(max_clients=3, timeout=silence)
        latest = SimpleNamespace(store=self.store.path)
        self.manager.run = SimpleNamespace(record=lambda: SimpleNamespace(latest=latest))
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
        self.manager.poll()

    def call(self, observation, length=0, end=None, mask=None, **more):
        """Report a step with reward 1. Return the reply's arrays, or None if told to wait."""
        ends = {"terminated": end == "terminated", "truncated": end == "truncated"}
        step = Step(reward=1, score=length, length=length, **ends) if length else None
        call = Call(**{"client": "a", "number": next(self._numbers), "step": step, **more})
        masks = {} if mask is None else {"action_mask": np.array(mask)}
        self.manager.handle(call, as_arrays("observation", observation) | masks)
        if (answer := self.manager.reply(call)) is None:
            return None
        self.dropped += answer[0].dropped_steps
        return answer[1]

    def play(self, first, steps, end=None, **more):
        """Play an episode whose observations count up from `first`, and return the replies."""
        return [
            self.call([first + i], i, end if i == steps else None, **more) for i in range(steps + 1)
        ]

    def read(self, queue="chunks"):
        names = self.store.waiting(queue)
        messages = [self.store.read(queue, name) for name in names]
        for name in names:
            self.store.discard(queue, name)
        return list(map(Chunk if queue == "chunks" else REPORT.validate_json, messages))

    def reported(self):
        self.manager.poll()
        reports = self.read("reports")
        episodes = [(one.score, one.capped) for stats in reports for _, one in stats.episodes]
        return sum(stats.dropped_steps for stats in reports), episodes


def column(chunks, name):
    return np.concatenate([chunk[name] for chunk in chunks]).ravel().tolist()


def test_chunks_hold_what_the_client_saw_and_the_actions_that_it_was_given(tmp_path):
    run = FakeRun(tmp_path, n_step=1)
    replies = run.play(10, 3, "terminated") + run.play(20, 2, "truncated")
    run.call([0], leaving=True)
    chunks = run.read()
    assert column(chunks, "observation") == [10, 11, 12, 13, 20, 21, 22, 22, 22]
    assert column(chunks, "first") == [1, 0, 0, 0, 1, 0, 0, 1, 1]
    assert column(chunks, "terminated") == [0, 0, 0, 1, 0, 0, 0, 0, 0]
    actions = np.compress(np.logical_not(column(chunks, "first")), column(chunks, "action"))
    assert actions.tolist() == [reply["action"] for reply in replies if reply]
    episodes = [(one.score, one.capped) for chunk in chunks for one in chunk.episodes]
    assert episodes == [(3, False), (2, True)]
    assert not run.store.workers(ACTOR)


def test_a_repeated_call_is_recorded_once_and_gets_the_same_action(tmp_path):
    run = FakeRun(tmp_path)
    run.call([0], number=0)
    assert len({int(run.call([1], 1, number=1)["action"]) for _ in range(20)}) == 1
    run.call([0], leaving=True)
    assert sum(chunk.steps for chunk in run.read()) == 1


def test_a_paced_client_waits_until_the_learner_has_read(tmp_path):
    run = FakeRun(tmp_path)
    assert [reply is None for reply in run.play(0, 8)] == [False] * 8 + [True]
    assert len(run.read()) == 2
    assert run.call([8], 8, number=8) is not None
    assert run.reported() == (0, [])


def test_a_client_that_reconnects_for_each_episode_is_paced_too(tmp_path):
    run = FakeRun(tmp_path)
    for client in "ab":
        assert None not in run.play(0, 2, "terminated", client=client)
        run.call([0], client=client, leaving=True)
    assert run.call([0], client="c") is None


@pytest.mark.parametrize("algorithm", ["dqn", "ppo"])
def test_in_real_time_every_step_is_either_sent_or_counted(tmp_path, algorithm):
    run = FakeRun(tmp_path, algorithm)
    assert None not in run.play(0, 20, "terminated", real_time=True)
    kept = run.read()
    assert None not in run.play(100, 4, real_time=True)
    (after_gap,) = run.read()
    assert len(kept) == (2 if algorithm == "dqn" else 1)
    assert run.reported() == (20 - 4 * len(kept), [(20, False)])
    assert run.dropped == 20 - 4 * len(kept)
    assert (after_gap.segments[0].start, after_gap.origin.number) == (21, 5)


def test_while_the_learner_is_gone_only_a_client_in_real_time_plays_on(tmp_path):
    run = FakeRun(tmp_path)
    run.play(0, 1, client="paced")
    run.play(0, 1, real_time=True)
    run.store.remove()
    run.manager.poll()
    assert run.call([2], 2, client="paced") is None
    assert None not in [run.call([i], i, real_time=True) for i in range(2, 9)]
    run.open()
    assert run.call([2], 2, client="paced") is not None
    run.call([3], 3, "terminated", client="paced")
    run.call([0], client="paced", leaving=True)
    assert run.reported() == (8 + 2 + 1, [])
    (chunk,) = run.read()
    assert [one.score for one in chunk.episodes] == [3], "the whole episode's"


@pytest.mark.parametrize("steps", [3, 4], ids=["within a chunk", "between chunks"])
def test_all_of_a_silent_clients_steps_are_trained_on_as_a_truncated_episode(tmp_path, steps):
    run = FakeRun(tmp_path, "ape", silence=0.05, n_step=5)
    run.play(0, steps)
    time.sleep(0.06)
    assert run.reported() == (0, [(steps, True)])
    assert run.manager.is_empty
    for chunk in run.read():
        run.learner.add_chunk(chunk)
    batch = run.learner.source.replay.sample().batch
    assert set(batch["observation"][0].ravel()) == set(range(steps))
    assert set(batch["observation"][1].ravel()) == {steps}
    assert not batch["terminated"].any()


def test_a_start_truncates_the_episode_in_progress_and_starts_alone_leave_no_rows(tmp_path):
    run = FakeRun(tmp_path, n_step=1)
    run.play(0, 2)
    for _ in range(50):
        run.call([5])
    run.play(10, 4)
    assert run.reported() == (0, [(2, True)])
    assert column(run.read(), "observation") == [0, 1, 2, 5, 2, 2, 10, 11, 12, 13, 14]


def test_each_client_has_its_own_exploration(tmp_path):
    run = FakeRun(tmp_path, "ape", **{"exploration.decay_steps": 0, "actors.unread_chunks": 99})
    choices = {
        epsilon: {
            int(run.call([0], client=str(epsilon), exploration={"epsilon": epsilon})["action"])
            for _ in range(30)
        }
        for epsilon in (0, 1)
    }
    assert (len(choices[0]), len(choices[1])) == (1, 3)
    run.play(0, 4, "terminated", rank=0.9)
    assert run.read()[0].episodes[0].rank == 0.9
    with pytest.raises(RbiError, match="--max-clients"):
        run.call([0], client="one too many")


def test_clients_get_evenly_spread_exploration_ranks(tmp_path):
    run = FakeRun(tmp_path)
    for client in "abc":
        run.play(0, 4, "terminated", client=client)
    assert [chunk.episodes[0].rank for chunk in run.read()] == [0.5, 0.25, 0.75]


@pytest.mark.parametrize(
    "observation, more, message",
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
def test_an_invalid_call_is_refused_and_changes_nothing(tmp_path, observation, more, message):
    run = FakeRun(tmp_path)
    run.call([0])
    with pytest.raises(RbiError, match=message):
        run.call(observation, 1, **more)
    for i in range(1, 5):
        run.call([i], i)
    assert column(run.read(), "observation") == [0, 1, 2, 3, 4]
    assert len(run.store.workers(ACTOR)) == 1


def test_nested_observations_images_and_masks(tmp_path):
    parts = {"camera": {"image": [36, 36]}, "gear": {"choices": 3}}
    run = FakeRun(tmp_path, spaces={"observation": parts, "action": {"choices": 4}, "masked": True})
    good = {"camera": np.full((36, 36), 200), "gear": 2}
    assert {int(run.call(good, mask=[0, 0, 1, 0])["action"]) for _ in range(10)} == {2}
    for wrong in ({"camera": good["camera"] / 255}, {"camera": good["camera"] * 2}, {"gear": 3}):
        with pytest.raises(RbiError, match="observation_space says"):
            run.call(good | wrong, mask=[1] * 4)
    with pytest.raises(RbiError, match="action mask"):
        run.call(good)


def test_a_nested_action_is_rebuilt_from_its_reply(tmp_path):
    run = FakeRun(tmp_path, "ppo", spaces={}, game=f"{action_envs.__file__}:Mixed")
    call = Call(client="a", number=0, real_time=True)
    mask = {"action_mask": np.array([0, 1, 0, 0, 1])}
    run.manager.handle(call, as_arrays("observation", 1) | mask)
    reply, arrays = run.manager.reply(call)
    received = unpack(pack(arrays, reply.model_dump()))

    action = join_action(Reply.model_validate(received.values).action_layout, received.arrays)

    assert action in action_envs.Mixed.action_space
    assert (type(action["hand"]), action["hand"][0], action["hand"][1].tolist()) == (tuple, 2, [1])


def test_a_table_of_actions_has_a_mask_for_its_choices_only(tmp_path):
    action = {"gear": {"choices": 3}, "throttle": {"low": [2], "high": [3]}}
    run = FakeRun(tmp_path, "ppo", SPACES | {"action": action, "masked": True})
    arrays = run.call([0], mask=[0, 0, 1], real_time=True)
    assert arrays["action/0"] == 2
    assert 2 <= arrays["action/1"][0] <= 3


def test_a_tuple_of_discrete_observations_is_one_hot_encoded(tmp_path):
    run = FakeRun(tmp_path, spaces={}, game="Blackjack-v1")
    run.call((14, 10, 0))
    run.call((15, 10, 0), 1, "terminated")
    run.call([0], leaving=True)
    assert np.flatnonzero(run.read()[0]["observation"][0]).tolist() == [14, 32 + 10, 32 + 11]


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm",
    ["rbi", "rbi_rnn", "r2d2", "iqn_lstm", "ppo", "reinforce", "a3c", "sac", "ensemble"],
)
def test_every_family_can_train_on_what_clients_play(tmp_path, algorithm):
    is_continuous = algorithm in CONTINUOUS
    spaces = SPACES | ({"action": {"low": [10, -1], "high": [20, 1]}} if is_continuous else {})
    replay = {} if algorithm in ("ppo", "reinforce", "a3c") else {"replay.warmup": 16}
    run, actions = FakeRun(tmp_path, algorithm, spaces, batch=8, **replay), []
    for step in range(300):
        length = step % 7
        for _ in range(2):  # It may have to wait for the learner, and call again.
            end = "terminated" if length == 6 else None
            reply = run.call([length], length, end, number=step, leaving=step == 150)
            for chunk in run.read():
                run.learner.add_chunk(chunk)
        actions += reply.values()
    assert run.learner.source.can_train
    assert np.isfinite(run.learner.step()["loss/total" + "_td3" * (algorithm == "ensemble")])
    if is_continuous:
        assert 10 <= np.min(actions, axis=0)[0] < np.max(actions, axis=0)[0] <= 20


def test_the_token_bucket_refills_at_its_rate_and_holds_a_second_at_most(monkeypatch):
    now = [0.0]
    monkeypatch.setattr("rbi.remote.rpc_handler.time", SimpleNamespace(monotonic=lambda: now[0]))
    bucket, allowed = TokenBucket(8), []
    for now[0] in (0.0, 0.25, 100.0):
        allowed.append(sum(bucket.try_acquire() for _ in range(50)))
    assert allowed == [8, 2, 8]


@pytest.mark.parametrize("algorithm", ["dqn", "r2d2"])
def test_waiting_clients_act_in_one_batch_as_each_would_alone(tmp_path, algorithm, monkeypatch):
    sizes, act = [], QPolicy.act
    monkeypatch.setattr(
        QPolicy,
        "act",
        lambda self, obs, state: sizes.append(len(obs["first"])) or act(self, obs, state),
    )
    greedy = {"exploration.epsilon": 0.0, "exploration.decay_steps": 0}

    def stored(together):
        run = FakeRun(tmp_path / str(together), algorithm, **greedy)
        for length in range(5):
            step = Step(reward=1, score=length, length=length, **GOES_ON) if length else None
            calls = [Call(client=name, number=length, step=step) for name in "abc"]
            for place, call in enumerate(calls):
                run.manager.handle(call, as_arrays("observation", [(place - 1) * (9.0 - length)]))
                assert together or run.manager.reply(call)
            assert all(map(run.manager.reply, calls))
        chunks = run.read()
        run.manager.close()
        return {chunk.origin.actor: dict(chunk) for chunk in chunks}

    alone = stored(together=False)
    assert (len(alone), sizes) == (3, [1] * 15)
    torch.testing.assert_close(stored(together=True), alone, atol=1e-4, rtol=1e-4)
    assert sizes[15:] == [3] * 5


def test_clients_with_other_exploration_keep_their_own_policy(tmp_path):
    run = FakeRun(tmp_path, **{"exploration.decay_steps": 0, "actors.chunk_steps": 64})
    own = {"a": {"epsilon": 0.0}, "b": {"epsilon": 1.0}}
    actions = {name: set() for name in own}
    for length in range(30):
        step = Step(reward=0, score=0, length=length, **GOES_ON) if length else None
        calls = [Call(client=name, number=length, step=step, exploration=own[name]) for name in own]
        for call in calls:
            run.manager.handle(call, as_arrays("observation", [1.0]))
        for call in calls:
            actions[call.client] |= {one.item() for one in run.manager.reply(call)[1].values()}
    assert (len(actions["a"]), len(actions["b"])) == (1, 3)

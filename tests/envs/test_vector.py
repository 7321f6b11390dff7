"""Batched simulators, judged by an environment that counts its episodes and steps."""

import functools
import itertools
from contextlib import closing

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AsyncVectorEnv, AutoresetMode, SyncVectorEnv

import rbi
from rbi.envs.games import make_envs
from rbi.experience.blocks import decoded
from rbi.experience.chunk import Chunk
from rbi.experience.replay_buffer import ReplayBuffer
from rbi.experience.rollouts import Rollouts
from rbi.experience.whole_episodes import WholeEpisodes
from rbi.interfaces import BatchSpec, PolicyOutput, ReplayPlan
from rbi.runs.data_sets import DataSet
from rbi.runtime.actor.actor import Actor
from rbi.runtime.launch.objects import reference_to
from rbi.runtime.launch.saved_agent import SavedAgent
from rbi.tools.playback import Playback
from rbi.tools.record import record
from tests.support.building import config_of

MODES = pytest.mark.parametrize("mode", AutoresetMode)


class Counting(gymnasium.Env):
    """Observes (environment, episode, time), pays the time, and allows only action `time % 3`."""

    observation_space, action_space = spaces.Box(0, 999, (3,)), spaces.Discrete(3)

    def __init__(self, index, length=None, log=None):
        self.index, self.length, self.episode = index, length, -1
        self.log = [] if log is None else log
        self.metadata, self.render_mode = {"render_modes": ["rgb_array"]}, "rgb_array"

    def observe(self):
        return np.array([self.index, self.episode, self.time], np.float32)

    def info(self):
        return {"action_mask": np.arange(3) == self.time % 3, "time": self.time}

    def reset(self, *, seed=None, options=None):
        self.episode, self.time = self.episode + 1, 0
        return self.observe(), self.info()

    def step(self, action):
        assert action == self.time % 3
        before, self.time = self.observe(), self.time + 1
        done = self.time == (self.length or 1 + (self.index + 2 * self.episode) % 5)
        terminated = done and self.episode % 2 == 0
        self.log.append((*before, action, self.time, terminated, *self.observe()))
        return self.observe(), self.time, terminated, done and not terminated, self.info()

    def render(self):
        return np.full((4, 4, 3), self.time, np.uint8)


class NoResetMask(gymnasium.vector.VectorWrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=seed)


def counting(num_envs, mode, length=None, log=None, kind=SyncVectorEnv):
    makers = [functools.partial(Counting, i, length, log) for i in range(num_envs)]
    env = kind(makers, autoreset_mode=mode)
    return env if mode == AutoresetMode.DISABLED else NoResetMask(env)


def envs_of(factory, count, values=()):
    game = reference_to(factory)
    return make_envs(game, count, config_of("ppo", values, game).run.env)


class Watching:
    """Takes the allowed action, and checks its frame stack and a hidden state that counts."""

    def initial_state(self, rank):
        return {"count": np.zeros(len(rank))}

    def act(self, obs, state):
        _, episode, time = obs["observation"].transpose(1, 0, 2)
        count = np.where(obs["first"], 0, state["count"] + 1)
        assert (episode == episode[:, -1:]).all()
        assert (time == np.maximum(count[:, None] + [-2, -1, 0], 0)).all()
        assert (obs["last_reward"] == count).all()
        action = obs["action_mask"][..., -1].argmax(axis=1).astype(np.int32)
        return PolicyOutput(action, {"count": count})

    def priorities(self, windows):
        return None


def collect(mode, count, batch_spec, chunk_steps):
    """Return an actor's chunks, and the steps that its environments really took."""
    log = []
    envs = envs_of(functools.partial(counting, mode=mode, log=log), count)
    start = envs.reset(np.arange(count))
    actor = Actor(
        Watching(), batch_spec, 3, envs.spaces.actions, range(count), np.ones(count), start
    )
    chunks = []
    while len(chunks) < 60 // chunk_steps:
        time_step = envs.step(actor.act())
        actor.observe(time_step)
        if actor.unsent_steps >= chunk_steps:
            chunks.append(Chunk(actor.flush()))
    assert all(0 <= chunk.steps - count * chunk_steps < count for chunk in chunks)
    actor.finish(time_step.observation)
    return chunks, Chunk(actor.flush()), log


def transitions(batch):
    """Return the valid steps of windows [T, B], as `Counting` logs them."""
    observed = batch["observation"][..., -1]
    columns = [batch[name][..., None] for name in ("action", "reward", "terminated")]
    rows = np.concatenate([observed[:-1], *columns, observed[1:]], axis=-1)
    return [tuple(row) for row in rows[batch["valid"]].tolist()]


@MODES
@pytest.mark.parametrize("count, chunk_steps", [(1, 4), (2, 1), (5, 3)])
@pytest.mark.parametrize("buffer", [Rollouts, WholeEpisodes])
def test_on_policy_batches_hold_each_real_step_once(mode, count, chunk_steps, buffer):
    chunks, end, log = collect(mode, count, BatchSpec(batch=1, sampler="fresh"), chunk_steps)
    rollouts, found = buffer(3), []
    for chunk in [*chunks, end] if buffer is WholeEpisodes else chunks:
        rollouts.add(chunk, is_fresh=True)
        if rollouts.steps:
            found += transitions(decoded(rollouts.take()))
    assert sorted(found) == sorted(log)
    assert sum(chunk.steps for chunk in chunks) == len(log)
    episodes = [episode for chunk in chunks for episode in chunk.episodes]
    ends = [step for step in log if step[-1] == 1 + (step[0] + 2 * step[1]) % 5]
    expected = [(sum(range(int(s[-1]) + 1)), s[-1], not s[5]) for s in ends]
    assert sorted((e.score, e.length, e.capped) for e in episodes) == sorted(expected)


@MODES
@pytest.mark.parametrize("count, chunk_steps", [(1, 4), (2, 1), (5, 3)])
def test_the_replay_buffer_holds_the_real_steps_and_no_others(mode, count, chunk_steps):
    batch_spec = BatchSpec(batch=4000, n_step=1)
    chunks, end, log = collect(mode, count, batch_spec, chunk_steps)
    replay = ReplayBuffer(batch_spec, ReplayPlan(capacity=2000), 3, np.random.default_rng(0))
    for chunk in [*chunks, end]:
        replay.add(chunk)
    batch = replay.sample().batch
    first = {name: batch[name][:1] for name in ("action", "reward", "terminated", "valid")}
    assert set(transitions(batch | first)) == set(log)


SMALL = {"batch": 32, "actors.chunk_steps": 8, "eval.episodes": 3, "env.info_keys": ["time"]}


def train(game, config=(), algorithm="ppo", **options):
    options = {"steps": 128, "serial": True, "preset": "quick", "seed": 0} | options
    return rbi.train(algorithm, game, SMALL | dict(config), **options)


@MODES
@pytest.mark.parametrize("fixed", [{}, {"num_envs": 2}])
def test_a_run_is_evaluated_recorded_played_and_loaded(mode, fixed, tmp_path):
    lengths = functools.partial(counting, mode=mode, **fixed)
    run = train(lengths, {} if fixed else {"actors.num_envs": 4})
    assert (run.steps, run.config["actors.num_envs"]) == (128, 2 if fixed else 4)
    for table in (run.episodes(), run.evaluations()):
        assert len(table) >= 3
        assert (table["score"] == table["length"] * (table["length"] + 1) / 2).all()
        assert (table["info_time"] == table["length"]).all()

    saved = SavedAgent.find(str(run.path), None, "last", False)
    record([saved], 5, tmp_path / "data", 0, [], lambda: False)
    assert len(DataSet(tmp_path / "data").contents.episodes) == 5
    with closing(Playback(saved, 1, None, 0)) as playback:
        for _ in range(12):
            time = playback.step().time_step.observation["observation"][0, 2]
            assert playback.envs.screens()[0][0, 0, 0] == time

    policy = rbi.load_policy(run)
    env = policy.make_env()
    for _ in range(3):
        observation, info = env.reset()
        policy.reset()
        for time in itertools.count(1):
            action = policy.act(observation, action_mask=info["action_mask"])
            observation, reward, terminated, truncated, info = env.step(action)
            assert observation[2] == reward == info["time"] == time
            if terminated or truncated:
                break


@pytest.mark.slow
@pytest.mark.parametrize(
    "algorithm, config, serial",
    [("r2d2", {"replay.warmup": 200, "batch": 4}, True), ("ppo", {"actors.count": 1}, False)],
)
def test_other_learners_and_real_processes(algorithm, config, serial):
    kind = SyncVectorEnv if serial else AsyncVectorEnv
    game = functools.partial(counting, mode=AutoresetMode.NEXT_STEP, kind=kind)
    config = config | {"actors.num_envs": 3, "eval.workers": 0}
    run = train(game, config, algorithm, steps=600, serial=serial)
    assert (run.state, run.steps) == ("finished", 600)
    assert 600 - 3 * 8 * 2 < run.episodes()["length"].sum() <= 600


@pytest.mark.slow
def test_a_registered_vector_entry_point_repeats_with_its_seed():
    config = {"env.vector": True, "env.info_keys": []}
    scores = [
        train("CartPole-v1", config, seed=s, steps=512).episodes()["score"] for s in (0, 0, 1)
    ]
    assert scores[0].tolist() == scores[1].tolist() != scores[2].tolist()


def test_an_id_with_only_a_vector_entry_point_needs_no_setting(monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Counting-v0", vector_entry_point=NEXT)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    assert envs_of(spec.id, 3).simulator.env.num_envs == 3


def test_a_function_that_takes_a_seed_is_called_with_each():
    seeds = []

    def make(num_envs, seed):
        seeds.append(seed)
        return counting(num_envs, AutoresetMode.NEXT_STEP)

    envs_of(make, 2).reset(np.array([7, 8]))
    assert seeds[-1] == 7


@MODES
def test_masks_come_from_a_method_too(mode):
    class Asked(Counting):
        def info(self):
            return {}

        def action_masks(self):
            return super().info()["action_mask"]

    def make(num_envs):
        makers = [functools.partial(Asked, i) for i in range(num_envs)]
        return SyncVectorEnv(makers, autoreset_mode=mode)

    assert train(make, {"actors.num_envs": 3}).steps == 128  # `Counting` asserts each action.


def misdeclared(real, declared):
    def make(num_envs):
        env = NoResetMask(counting(num_envs, real))
        unwrapped = type("Own", (gymnasium.vector.VectorEnv,), {})()
        for name in (
            "num_envs",
            "single_observation_space",
            "single_action_space",
            "reset",
            "step",
        ):
            setattr(unwrapped, name, getattr(env, name))
        unwrapped.metadata = {"autoreset_mode": declared} if declared else {}
        return unwrapped

    return make


NEXT = functools.partial(counting, mode=AutoresetMode.NEXT_STEP)
SHARED = Counting(0)


@pytest.mark.parametrize(
    "game, config, message",
    [
        (NEXT, {"env.frame_skip": 2}, "env.frame_skip"),
        (NEXT, {"env.wrappers": ["gymnasium.wrappers:ClipReward"]}, "wrappers.vector"),
        (functools.partial(NEXT, 3), {"actors.num_envs": 4}, "has 3 environments"),
        (lambda num_envs: SyncVectorEnv([lambda: SHARED] * num_envs), {}, "same Counting object"),
        ("Pendulum-v1", {"env.vector": True}, "no vector_entry_point"),
        ("pong", {"env.vector": True, "env.info_keys": []}, "Atari"),
        (lambda: Counting(0), {"env.vector": True}, "single environment"),
    ],
)
def test_what_can_not_work_is_refused_before_a_run_is_made(game, config, message, tmp_path):
    with pytest.raises(rbi.RbiError, match=message):
        train(game, config)
    assert not list(tmp_path.rglob("run.json"))


@pytest.mark.parametrize(
    "real, declared, message",
    [
        (AutoresetMode.SAME_STEP, None, "does not say so"),
        (AutoresetMode.NEXT_STEP, AutoresetMode.SAME_STEP, "no .final_obs"),
        (AutoresetMode.NEXT_STEP, AutoresetMode.DISABLED, "reset_mask"),
    ],
)
def test_a_simulator_that_does_not_follow_its_mode_is_stopped(real, declared, message):
    with pytest.raises(rbi.RbiError, match=message):
        train(misdeclared(real, declared))


def test_vector_wrappers_apply_and_max_frames_gets_a_warning(capsys):
    clip = {"name": "gymnasium.wrappers.vector:ClipReward", "min_reward": 0.5, "max_reward": 1}
    episodes = train(NEXT, {"env.wrappers": [clip], "env.max_frames": 2}).episodes()
    assert (episodes["score"] == episodes["length"]).all()
    assert "env.max_frames has no effect" in "".join(capsys.readouterr())


@pytest.mark.slow
@pytest.mark.filterwarnings("error:EnvPool seeds", "ignore:.*precision lowered")
def test_envpool_is_seeded_and_counts_only_real_steps(capsys):
    envpool = pytest.importorskip("envpool")
    with pytest.raises(rbi.RbiError, match="batch_size"):
        train("envpool:CartPole-v1", {"env.kwargs": {"num_envs": 4, "batch_size": 2}})
    train(lambda: envpool.make_gymnasium("CartPole-v1", num_envs=4))
    assert "every actor gets the same episodes" in "".join(capsys.readouterr())
    config = {"env.info_keys": ["elapsed_step"]}
    runs = [train("envpool:CartPole-v1", config, seed=s, steps=512).episodes() for s in (0, 0, 1)]
    assert runs[0]["score"].tolist() == runs[1]["score"].tolist() != runs[2]["score"].tolist()
    assert (runs[0]["length"] == runs[0]["info_elapsed_step"]).all()

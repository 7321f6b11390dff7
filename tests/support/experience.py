"""Scripted experience, with a plain record of what happened."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import torch

from rbi.envs.base import TimeStep
from rbi.experience.chunk import Chunk
from rbi.interfaces import ActionSpec, PolicyOutput
from rbi.ops.returns import n_step_return
from rbi.runtime.actor.actor import Actor

FOUR_ACTIONS = ActionSpec(4)
GAMMA = 0.9


@dataclass
class EpisodeLog:
    """The record of one episode, as lists. It has one more observation than it has steps."""

    labels: list
    rewards: list = field(default_factory=list)
    actions: list = field(default_factory=list)
    ends: list = field(default_factory=list)
    over: bool = False

    def stack(self, t, depth):
        return [self.labels[max(t - back, 0)] for back in reversed(range(depth))]


class ScriptedEnvs:
    """Ends episodes at random. Each observation shows a label that no other has."""

    def __init__(self, count, rng, images, end_probability=0.08):
        self.rng, self.images, self.end_probability = rng, images, end_probability
        self.places = {}
        self.current = [self._begin() for _ in range(count)]

    def observation(self):
        return self._draw([episode.labels[-1] for episode in self.current])

    def step(self, actions):
        count = len(self.current)
        terminated, truncated, life_lost = self.rng.random((3, count)) < self.end_probability
        reward = self.rng.normal(size=count).astype(np.float32)
        for i, episode in enumerate(self.current):
            episode.rewards.append(float(reward[i]))
            episode.actions.append(actions[i].tolist())
            episode.ends.append(bool(terminated[i] or life_lost[i]))
            episode.over = bool(terminated[i] or truncated[i])
            self._label(episode)
        final_observation = self.observation()
        self.current = [self._begin() if episode.over else episode for episode in self.current]
        timed_out = truncated & ~terminated
        return TimeStep(
            final_observation, self.observation(), reward, terminated, timed_out, life_lost
        )

    def labels_of(self, stacks):
        """[..., *shape, stack] to [..., stack]."""
        if self.images in (False, "long vector"):
            return stacks[..., 0, :].astype(int)
        return stacks[..., 0, 0, :].astype(int) * 256 + stacks[..., 0, 1, :]

    def _begin(self):
        return self._label(EpisodeLog([]))

    def _label(self, episode):
        label = len(self.places) + 1
        self.places[label] = (episode, len(episode.labels))
        episode.labels.append(label)
        return episode

    def _draw(self, labels):
        if not self.images:
            return {"observation": np.array(labels, np.float32)[:, None]}
        if self.images == "long vector":
            return {"observation": np.repeat(np.array(labels, np.float32)[:, None], 100, axis=1)}
        frames = np.zeros((len(labels), 16, 16), np.uint8)
        frames[:, 0, 0], frames[:, 0, 1] = np.divmod(labels, 256)
        return {"observation": frames}


class RandomPolicy:
    def __init__(self, rng):
        self.rng, self.inputs = rng, []

    def initial_state(self, rank):
        return {}

    def act(self, inputs, state):
        self.inputs.append({name: values.copy() for name, values in inputs.items()})
        return PolicyOutput(self.rng.integers(4, size=len(inputs["first"]), dtype=np.int32), state)

    def priorities(self, windows):
        return None


def play(envs, policy, window, stack, chunk_steps, first_stream=0, actions=FOUR_ACTIONS):
    """Yield one chunk for each entry of `chunk_steps`."""
    count = len(envs.current)
    streams = range(first_stream, first_stream + count)
    actor = Actor(policy, window, stack, actions, streams, np.full(count, 0.5), envs.observation())
    for steps in chunk_steps:
        for _ in range(steps):
            actor.observe(envs.step(actor.act()))
        yield Chunk(actor.flush())


def naive_target(episode, t, n):
    """The summed reward, the discount, and the step to bootstrap from."""
    total, discount = 0.0, 1.0
    last = min(t + n, len(episode.rewards))
    for k in range(t, last):
        total += discount * episode.rewards[k]
        discount *= 0 if episode.ends[k] else GAMMA
    return total, discount, last


def check_against_twin(envs, batch, n, stack, may_break_off=False):
    steps = {name: torch.from_numpy(values) for name, values in batch.items()}
    ends = steps["terminated"] | steps["life_lost"]
    result = n_step_return(steps["reward"], ends, steps["valid"], GAMMA, n)
    labels_now, next_labels = envs.labels_of(batch["observation"]).tolist()
    for i, labels in enumerate(labels_now):
        episode, t = envs.places[labels[-1]]
        reach = result.horizon[0, i].item() if may_break_off else n
        total, discount, last = naive_target(episode, t, reach)
        assert reach >= 1
        assert labels == episode.stack(t, stack)
        assert next_labels[i] == episode.stack(last, stack)
        assert batch["action"][0, i] == episode.actions[t]
        assert result.reward[0, i].item() == pytest.approx(total, abs=1e-5)
        assert result.discount[0, i].item() == pytest.approx(discount)
    return {labels[-1] for labels in labels_now}

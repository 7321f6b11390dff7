"""Plays a few episodes of an environment, and reports what rbi will see of it."""

import re
import textwrap
import time
import warnings
from collections import defaultdict
from collections.abc import Sequence
from contextlib import closing
from dataclasses import dataclass, field

import numpy as np
from gymnasium.utils import env_checker

from rbi.algorithms.registry import NAMES, find_algorithm
from rbi.config.config import Config
from rbi.config.overrides import Override
from rbi.config.resolve import new_config
from rbi.envs.base import Envs, TimeStep
from rbi.envs.games import find_game, make_envs, make_single_env
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.turns import agent_spaces
from rbi.errors import RbiError
from rbi.interfaces import EXPLORE, MASK, Array, ObservationSpec, Spaces
from rbi.runtime.common.global_random import GlobalRandomState
from rbi.runtime.common.policy_runner import PolicyRunner
from rbi.runtime.system.devices import actor_hardware, torch_threads

KEYS = ("env.", "network.")
"""The config keys that bear on the check."""
_ALGORITHM = "ppo"
"""It supports every action space, and its untrained policy is as good as random."""
_STEPS_TO_REPEAT = 100
_LARGE_REWARD, _SMALL_REWARD = 100.0, 0.001


@dataclass(frozen=True, kw_only=True)
class EnvReport:
    """What `check_env` found. Print it to read it."""

    game: str
    """The environment's name."""
    observations: dict[str, str]
    """For each part of the observation, its stored shape and its encoder."""
    actions: str
    """The actions, as the policy sees them."""
    mask: str
    """Whether there is an action mask, and how much it allows."""
    reward_range: tuple[float, float]
    """The lowest and the highest reward of a step."""
    scores: list[float]
    """The score of each episode of random play."""
    lengths: list[int]
    """The steps of each of those episodes."""
    endings: list[str]
    """How each one ended: "terminated", "truncated" or "not ended"."""
    steps_per_second: float
    """The speed of one environment on one core, without the policy."""
    repeatable: bool
    """Whether the same seed and actions gave the same observations and rewards again."""
    algorithms: list[str]
    """The built-in algorithms that can train on it."""
    notes: list[str] = field(default_factory=list)
    """What deserves a look, including the findings of Gymnasium's own checker."""

    def __str__(self) -> str:
        episodes = zip(self.scores, self.lengths, self.endings, strict=True)
        rows = {
            "Observation": [f"{name}: {text}" for name, text in self.observations.items()],
            "Actions": [self.actions],
            "Action mask": [self.mask],
            "Rewards": ["from {:.4g} to {:.4g} a step".format(*self.reward_range)],
            "Random play": [f"score {s:.4g} in {n:,} steps, {end}" for s, n, end in episodes],
            "Speed": [f"{self.steps_per_second:,.0f} steps a second in one environment"],
            "Seed": ["repeats" if self.repeatable else "does NOT repeat"],
            "Algorithms": [", ".join(self.algorithms)],
            "Notes": self.notes,
        }
        lines = [
            textwrap.fill(
                text, 100, initial_indent=f"{'' if i else label:13}", subsequent_indent=" " * 15
            )
            for label, texts in rows.items()
            for i, text in enumerate(texts)
        ]
        return "\n".join([self.game, *lines])

    __repr__ = __str__


@dataclass
class _Episode:
    steps: list[TimeStep] = field(default_factory=list)
    """Only the first few, since images are large."""
    rewards: list[float] = field(default_factory=list)
    allowed: list[float] = field(default_factory=list)
    ending: str = "not ended"
    seconds: float = 0.0


def check(
    game_name: str, overrides: Sequence[Override], episodes: int, max_steps: int
) -> EnvReport:
    """Play `episodes` episodes of at most `max_steps` steps, and report. Faults raise RbiError."""
    if episodes < 1 or max_steps < 1:
        raise RbiError("An environment is checked on one episode and one step at least.")
    for one in overrides:
        if not one.key.startswith(KEYS):
            raise RbiError(f"{one.origin}: only env.* and network.* keys bear on this check.")
    game = find_game(game_name)
    with GlobalRandomState(np.random.default_rng(0)), torch_threads(1):
        config = new_config(_ALGORITHM, game, "quick", overrides)
        with closing(make_envs(game.id, 1, config.run.env)) as envs:
            played = [_play(envs, config, seed, max_steps) for seed in range(episodes)]
        with closing(make_envs(game.id, 1, config.run.env)) as again:
            repeated = _play(again, config, 0, min(max_steps, _STEPS_TO_REPEAT))
        codec, spaces = envs.observation_codec, envs.spaces
        notes = codec.notices() if codec else []
        if isinstance(envs, OneAgentEnvs):
            how = "by self-play" if config.run.self_play.enabled else "with all agents learning"
            notes += [
                f"The episodes are of one of {len(envs.games.agents)} agents. It trains {how}."
            ]
        elif codec:
            notes += _gymnasium_findings(config, spaces)
    rewards = np.concatenate([episode.rewards for episode in played])
    allowed = np.concatenate([episode.allowed for episode in played])
    repeatable = _are_equal(played[0].steps, repeated.steps)
    algorithms, refusals = _fitting_algorithms(game.id, spaces)
    return EnvReport(
        game=game.name,
        observations={name: _describe(spec, config) for name, spec in spaces.observations.items()},
        actions=_describe_actions(config, spaces),
        mask=f"allows {allowed.mean():.0%} of the actions on average" if allowed.size else "none",
        reward_range=(float(rewards.min()), float(rewards.max())),
        scores=[float(np.sum(episode.rewards)) for episode in played],
        lengths=[len(episode.rewards) for episode in played],
        endings=[episode.ending for episode in played],
        steps_per_second=len(rewards) / sum(episode.seconds for episode in played),
        repeatable=repeatable,
        algorithms=algorithms,
        notes=[*_advice(played, rewards, repeatable, spaces), *refusals, *notes],
    )


def _play(envs: Envs, config: Config, seed: int, max_steps: int) -> _Episode:
    """Play one episode with an untrained policy. All of its randomness follows from `seed`."""
    episode, spaces, rng = _Episode(), envs.spaces, np.random.default_rng(seed)
    with GlobalRandomState(rng):
        policy = config.build(spaces).policy(EXPLORE, actor_hardware(config, spaces), rng)
        observation = envs.reset(np.array([seed], np.int32))
        runner = PolicyRunner(policy, config.run.env.stack, spaces.actions, np.ones(1), observation)
        for number in range(max_steps):
            episode.allowed += [observation[MASK].mean()] if MASK in observation else []
            action, started = runner.act().action, time.perf_counter()
            step = envs.step(action)
            episode.seconds += time.perf_counter() - started
            runner.observe(action, step)
            observation = step.observation
            episode.steps += [step] if number < _STEPS_TO_REPEAT else []
            episode.rewards.append(float(step.reward[0]))
            if step.done[0]:
                episode.ending = "terminated" if step.terminated[0] else "truncated"
                break
    return episode


def _are_equal(first: Sequence[TimeStep], second: Sequence[TimeStep]) -> bool:
    return len(first) == len(second) and all(
        a.reward == b.reward
        and all(np.array_equal(v, b.final_observation[k]) for k, v in a.final_observation.items())
        for a, b in zip(first, second, strict=True)
    )


def _describe(spec: ObservationSpec, config: Config) -> str:
    """Say what a part of the observation is stored as, and which encoder reads it."""
    network, stack = config.agent.network, config.run.env.stack
    stored = f"a vector of {spec.shape[0]:,}"
    encoder = "fully connected layers"
    if spec.is_image:
        height, width, *channels = spec.shape
        stored = f"a {height}x{width} image with {channels[0] if channels else 1} channel(s)"
    elif network.is_board(spec.shape):
        stored += f" that is a board of the shape {list(network.board)}"
    if spec.is_image or network.is_board(spec.shape):
        layers = [list(layer) for layer in network.convolutions]
        encoder = "IMPALA's ResNet" if network.encoder == "impala" else f"convolutions {layers}"
    stacked = f", {stack} of them stacked" if stack > 1 else ""
    return f"{stored}{stacked}, read by {network.encoder if ':' in network.encoder else encoder}"


def _describe_actions(config: Config, spaces: Spaces) -> str:
    with closing(make_single_env(config.game, config.run.env)) as env:
        space = textwrap.shorten(str(agent_spaces(env)[1]), 160, placeholder=" ...")
    if spaces.actions.kind != "Box":
        return space
    scale = "scaled from [-1, 1]" if spaces.actions.bounded else "not all of them bounded"
    return f"{space}: {spaces.actions.size} number(s), {scale}"


def _fitting_algorithms(game_id: str, spaces: Spaces) -> tuple[list[str], list[str]]:
    """Return the algorithms that accept the spaces, and why others of the right kind do not."""
    fitting, refused = [], defaultdict(list)
    for name in NAMES:
        try:
            Config.from_values(name, game_id, {"preset": "quick"}).build(spaces)
            fitting.append(name)
        except RbiError as error:
            if spaces.actions.kind in find_algorithm(name).action_kinds:
                refused[re.sub(f"^{name} ", "Each ", str(error))].append(name)
    return fitting, [f"{', '.join(names)}: {reason}" for reason, names in refused.items()]


def _advice(
    played: Sequence[_Episode], rewards: Array, repeatable: bool, spaces: Spaces
) -> list[str]:
    """Return what the episodes suggest may keep an agent from learning."""
    advice, largest = [], np.abs(rewards).max()
    if not largest:
        advice.append("Random play earned no reward, so an agent may have to explore for long.")
    elif spaces.has_images and largest > 1:
        advice.append(
            "Most presets for images clip rewards to ±1. To keep them, set reward.clip=0."
        )
    elif not _SMALL_REWARD < largest < _LARGE_REWARD:
        advice.append(
            f"Rewards reach {largest:.4g}, but most presets suit rewards of about 1. With a "
            "Q-learner or an actor-critic, make sure that value.scale is auto."
        )
    if all(episode.ending == "not ended" for episode in played):
        advice.append(
            f"No episode ended within {len(played[0].rewards):,} steps. Scores are logged at an "
            "episode's end, so if there never is one, lower env.max_frames and eval.max_frames."
        )
    if not repeatable:
        advice.append("Call super().reset(seed=seed) in reset, and sample from self.np_random.")
    return advice


def _gymnasium_findings(config: Config, spaces: Spaces) -> list[str]:
    """Return the warnings of Gymnasium's checker, and the fault at which it stopped, if it did."""
    stopped = []
    with (
        closing(make_single_env(config.game, config.run.env)) as env,
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always")
        try:
            env_checker.check_env(env, skip_render_check=True, skip_close_check=True)
        except Exception as error:
            if not spaces.actions.masked:  # It takes forbidden actions, which may rightly raise.
                stopped = [f"It stopped at {type(error).__name__}: {error}"]
    texts = [re.sub(r"\x1b\[\d+m|WARN: ", "", str(one.message)) for one in caught]
    # Wrappers, unscaled actions and infinite bounds are all fine here.
    texts = [t for t in texts if not re.search("unwrapped|symmetric and normalized|infinity", t)]
    return [
        f"Gymnasium's checker: {textwrap.shorten(text, 300)}"
        for text in dict.fromkeys(texts + stopped)
    ]

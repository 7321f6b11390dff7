"""The vectorised interface for Atari games, built on ale-py's own vector environment."""

from typing import Any

import numpy as np
from ale_py import ALEInterface, LoggerMode
from ale_py.vector_env import AtariVectorEnv
from gymnasium.vector import AutoresetMode

from rbi.envs.base import TimeStep
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError
from rbi.interfaces import OBSERVATION, ActionSpec, Array, Arrays, ObservationSpec, Spaces


class AtariEnvs:
    """Implements `Envs` for an Atari game, with one greyscale frame per step.

    An episode is a whole game, with all its lives, and rewards are not clipped. Frame stacking,
    reward clipping and ending on a lost life are applied later, so logged scores are the true ones.
    """

    observation_codec = None
    simulator = None

    def __init__(self, rom: str, count: int, settings: EnvSettings, colour: bool = False) -> None:
        ALEInterface.setLoggerMode(LoggerMode.Error)
        self._env = AtariVectorEnv(
            rom,
            count,
            num_threads=1,
            autoreset_mode=AutoresetMode.SAME_STEP,
            # ALE's own limit leaves a stale last frame, so `step` truncates episodes itself.
            max_num_frames_per_episode=2**31 - 1,
            repeat_action_probability=settings.sticky_actions,
            img_height=settings.atari_screen[0],
            img_width=settings.atari_screen[1],
            frameskip=settings.frame_skip,
            maxpool=settings.frame_skip > 1,
            noop_max=settings.noop_max,
            use_fire_reset=settings.fire_reset,
            full_action_space=settings.full_action_space,
            grayscale=not colour,
            stack_num=1,
            # ALE's episodic_life restarts the whole game, and its clipping hides the score.
            episodic_life=False,
            reward_clipping=False,
        )
        names = tuple(action.name for action in self._env.ale.get_action_set())
        screen = ObservationSpec(settings.atari_screen, "uint8")
        self.spaces = Spaces({OBSERVATION: screen}, ActionSpec(len(names), names=names))
        self._lives = np.zeros(count, np.int32)
        self._max_frames = settings.max_frames

    def reset(self, seeds: Array) -> Arrays:
        frames: Array
        frames, info = self._env.reset(seed=seeds)
        self._lives = info["lives"]
        return {OBSERVATION: frames[:, 0]}

    def step(self, actions: Array) -> TimeStep:
        # ALE hangs on an action that it does not have.
        if actions.min() < 0 or actions.max() >= self.spaces.actions.size:
            raise ValueError(f"Actions {actions} are not all below {self.spaces.actions.size}.")
        frames, reward, terminated, truncated, info = self._env.step(actions.astype(np.int64))
        done = terminated | truncated
        final_frames = frames
        if done.any():
            final_frames = frames.copy()
            final_frames[done] = info["final_obs"][done]  # Its other rows are uninitialised.
        # Where a game ended, `info` already describes the next one.
        life_lost = (info["lives"] < self._lives) & ~done
        if (over_limit := (info["episode_frame_number"] >= self._max_frames) & ~done).any():
            frames, info = self._env.reset(options={"reset_mask": over_limit})
            truncated = truncated | over_limit
        self._lives = info["lives"]
        return TimeStep(
            final_observation={OBSERVATION: final_frames[:, 0]},
            observation={OBSERVATION: frames[:, 0]},
            reward=reward.astype(np.float32),
            terminated=terminated,
            truncated=truncated & ~terminated,
            life_lost=life_lost,
        )

    def set_attribute(self, name: str, value: Any) -> None:
        raise RbiError(
            f"curriculum.{name} can't be set in an Atari game, which runs on ALE's own vector "
            "environment. Make the game with gymnasium.make in a function of your own, and give "
            "it a wrapper that has this attribute."
        )

    def close(self) -> None:
        self._env.close()

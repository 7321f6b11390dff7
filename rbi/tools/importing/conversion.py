"""Converts imported observations, actions and rewards as an environment's would be."""

from collections import Counter
from collections.abc import Sequence
from typing import Any

import numpy as np
from gymnasium import spaces

from rbi.algorithms.registry import OFFLINE
from rbi.config.overrides import Override, last_value
from rbi.config.resolve import new_config
from rbi.envs.conversion.actions import ActionCodec
from rbi.envs.conversion.observations import ObservationCodec
from rbi.envs.conversion.steps import checked_flags, checked_rewards
from rbi.envs.games import Game, probe_spaces
from rbi.envs.settings import EnvSettings
from rbi.envs.suites.single_atari import to_greyscale_frame
from rbi.errors import RbiError
from rbi.interfaces import MASK, OBSERVATION, Array, Spaces
from rbi.runs.data_sets import Setting
from rbi.tools.importing.episodes import Repair


def setting_of(game: Game, overrides: Sequence[Override]) -> tuple[Setting, EnvSettings]:
    """Return the environment as a new run would have it, in stored and in validated form."""
    if not game.is_atari and last_value(overrides, "env.version", 2) != 1:
        # A logged step is one of the environment's own, whatever a new run would skip.
        overrides = [Override("env.frame_skip", 1, "The data"), *overrides]
    config = new_config(OFFLINE, game, "quick", overrides)
    env = config.run.env
    return Setting.of(game.id, config.values(), probe_spaces(game.id, env)), env


class Converter:
    """Converts data of the given Gymnasium spaces, or raises RbiError if the game has others."""

    def __init__(
        self,
        observation_space: spaces.Space[Any],
        action_space: spaces.Space[Any],
        game: Game,
        wanted: Spaces,
        settings: EnvSettings,
    ) -> None:
        self.repairs: Counter[Repair] = Counter()
        self._settings, shape = settings, observation_space.shape or ()
        is_screen = game.is_atari and len(shape) > 1 and shape[2:] in ((), (3,))
        self._codec = None if is_screen else ObservationCodec(observation_space, settings)
        has_mask = isinstance(observation_space, spaces.Dict) and MASK in observation_space.spaces
        self._actions = ActionCodec(action_space, settings, has_mask and wanted.actions.masked)
        found = Spaces(
            self._codec.specs if self._codec else wanted.observations, self._actions.spec
        )
        if found != wanted:
            raise RbiError(
                f"The data has {found}, but {game.name} has {wanted}. Make them agree with --game, "
                "or with --set and env.kwargs, env.wrappers or env.action_mask = false."
            )

    def observations(self, batch: Any, count: int) -> dict[str, Array]:
        """Convert `count` observations in Gymnasium's batched form, with their masks if any."""
        if self._codec is None:
            if not np.array_equal(batch, np.asarray(batch).astype(np.uint8)):
                raise RbiError("An Atari screen has to hold whole numbers from 0 to 255.")
            frames = [to_greyscale_frame(screen, self._settings) for screen in batch]
            return {OBSERVATION: np.stack(frames)}
        parts = self._codec.encode_batched(batch, count)
        if self._actions.spec.masked:
            parts[MASK] = np.reshape(batch[MASK], (count, -1)).astype(bool)
        return parts

    def steps(self, actions: Any, rewards: Any, terminated: Any) -> dict[str, Array]:
        """Convert N steps to the fields that are stored. Actions out of bounds are clipped."""
        converted, clipped = self._actions.from_env_batched(actions)
        self.repairs[Repair.CLIPPED] += clipped
        return {
            "action": converted,
            "reward": checked_rewards(rewards),
            "terminated": checked_flags(terminated, "terminated"),
        }

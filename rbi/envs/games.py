"""Resolving the GAME argument to an environment id, and creating environments from that id."""

import itertools
from dataclasses import dataclass
from typing import Any

import gymnasium
from ale_py import roms

from rbi.envs.base import Envs
from rbi.envs.factory import make_env_or_simulator, make_gym_env
from rbi.envs.gym import GymEnvs
from rbi.envs.multi_agent.batch import MultiAgentEnvs
from rbi.envs.multi_agent.one_agent import OneAgentEnvs
from rbi.envs.multi_agent.turns import is_pettingzoo
from rbi.envs.settings import EnvSettings
from rbi.envs.simulator import FirstEnv, Simulator
from rbi.envs.suites import minatar
from rbi.envs.suites.atari import AtariEnvs
from rbi.envs.suites.external import require_name
from rbi.envs.suites.extras import BULLET_IDS, package_advice
from rbi.envs.suites.names import MINATAR_GAMES
from rbi.envs.suites.single_atari import SingleAtari
from rbi.envs.vector import VectorEnvs
from rbi.errors import RbiError, did_you_mean
from rbi.imports import absolute_reference, short_reference
from rbi.interfaces import OUTSIDE, Spaces

_NICKNAMES = {"pinball": "video_pinball", "revenge": "montezuma_revenge"}
_MINATAR_IDS = {
    minatar.PREFIX + name.replace("_", ""): minatar.PREFIX + name for name in MINATAR_GAMES
}
_EXTRA_IDS = _MINATAR_IDS | {name.lower().replace("-", ""): name for name in BULLET_IDS}


@dataclass(frozen=True)
class Game:
    """The GAME argument in its canonical spelling."""

    id: str
    """A ROM id, a Gymnasium id, `outside/name`, `module:name` or `/absolute/file.py:name`."""
    is_atari: bool = False
    sticky_actions: float | None = None
    """The sticky-action probability that an Atari id such as `ALE/Qbert-v5` prescribes."""

    @property
    def is_minatar(self) -> bool:
        return self.id in _MINATAR_IDS.values()

    @property
    def name(self) -> str:
        """The short name under which runs are numbered and listed."""
        return short_reference(self.id)


def find_game(text: str) -> Game:
    """Resolve any accepted spelling of GAME, without importing the user's code."""
    if ":" in text:
        return Game(absolute_reference(text))
    if text.startswith(OUTSIDE):
        return Game(require_name(text))
    rom_ids = {_normalise(rom): rom for rom in roms.get_all_rom_ids()} | _NICKNAMES
    if rom := rom_ids.get(_normalise(text)):
        return Game(rom, is_atari=True)
    for gym_id, spec in gymnasium.registry.items():
        if gym_id.lower() == text.lower():
            if _is_atari(spec):
                return Game(spec.kwargs["game"], True, spec.kwargs["repeat_action_probability"])
            return Game(gym_id)
    if extra := _EXTRA_IDS.get(_normalise(text)):
        return Game(extra)
    if advice := package_advice(text):
        raise RbiError(f"There is no game {text!r} in Gymnasium itself. {advice}")
    names = [*rom_ids.values(), *_EXTRA_IDS.values()]
    names += [i for i, spec in gymnasium.registry.items() if "-v" in text or not _is_atari(spec)]
    raise RbiError(
        f"There is no game {text!r}.{did_you_mean(text, names)} A game is an Atari name (qbert), "
        "a Gymnasium id (CartPole-v1), or your own environment as module:name or file.py:name."
    )


def make_envs(game_id: str, count: int, settings: EnvSettings) -> Envs:
    """Create `count` environments behind the vectorised interface."""
    try:
        game = find_game(game_id)
    except RbiError as error:  # A stored id was known to the process that made the run.
        raise RbiError(
            f"{error} If your own program registers this id, register it there again, and call "
            "rbi.train(..., run_dir=RUN) or rbi.load_policy(RUN)."
        ) from error
    if not game.is_atari:
        return _make_gymnasium_envs(game.id, count, settings)
    if settings.kwargs or settings.wrappers or settings.info_keys or settings.vector:
        raise RbiError(
            "env.kwargs, env.wrappers, env.info_keys and env.vector do not apply to Atari games, "
            "which run on ALE's own vector environment. Use the other env keys, or make the game "
            "with gymnasium.make in a function of your own, and name that as file.py:name."
        )
    if game.id in _multiplayer_roms():
        raise RbiError(f"{game.id} needs two players, which ALE does not offer. Pick another game.")
    return AtariEnvs(game.id, count, settings)


def _make_gymnasium_envs(game_id: str, count: int, settings: EnvSettings) -> Envs:
    """Create a batched simulator, `count` single environments, or `count` games of several agents.

    A `count` of 1 works with a simulator of any size, and gives its first environment.
    """
    first = make_env_or_simulator(game_id, count, settings)
    if is_pettingzoo(first):
        games = MultiAgentEnvs(first, lambda: make_gym_env(game_id, settings), settings)
        return OneAgentEnvs(games, count)
    if not isinstance(first, Simulator):
        made = itertools.chain([first], (make_gym_env(game_id, settings) for _ in range(1, count)))
        return GymEnvs(made.__next__, count, settings)
    if count == 1 and first.count > 1:
        envs = GymEnvs(lambda: FirstEnv(first), 1, settings)
        envs.simulator = first
        return envs
    first.require_count(count)
    return VectorEnvs(first, settings)


def make_single_env(game_id: str, settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    """Create one environment, or PettingZoo game, with the same preprocessing as in training."""
    is_atari = find_game(game_id).is_atari
    return SingleAtari(game_id, settings) if is_atari else make_gym_env(game_id, settings)


def probe_spaces(game_id: str, settings: EnvSettings) -> Spaces:
    """Return an environment's observation and action spaces, by creating and closing one."""
    envs = make_envs(game_id, 1, settings)
    envs.close()
    return envs.spaces


def _multiplayer_roms() -> set[str]:
    """Return the ROMs that need two players.

    ALE registers no id for them, and ends the whole process if it is given one.
    """
    playable = {spec.kwargs["game"] for spec in gymnasium.registry.values() if _is_atari(spec)}
    return set(roms.get_all_rom_ids()) - playable


def _is_atari(spec: gymnasium.envs.registration.EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py")


def _normalise(name: str) -> str:
    """Return a name in lower case and without separators, for matching."""
    return "".join(char for char in name.lower() if char not in "_- ")

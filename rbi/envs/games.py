"""From what the user calls a game to its environments."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import gymnasium
from ale_py import roms

from rbi.envs.atari import AtariEnvs
from rbi.envs.base import Envs
from rbi.envs.gym import GymEnvs
from rbi.envs.imports import absolute_reference, import_source
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError, did_you_mean
from rbi.interfaces import Spaces

_NICKNAMES = {"pinball": "video_pinball", "revenge": "montezuma_revenge"}


@dataclass(frozen=True)
class Game:
    """A game in its one canonical spelling."""

    id: str
    """A ROM id, a Gymnasium id, `module:name` or `/absolute/file.py:name`."""
    is_atari: bool = False
    sticky_actions: float | None = None
    """What an Atari id such as `ALE/Qbert-v5` prescribes."""

    @property
    def name(self) -> str:
        """What runs are numbered and listed under."""
        source, _, name = self.id.rpartition(":")
        return f"{Path(source).name}:{name}" if source.endswith(".py") else self.id


def find_game(text: str) -> Game:
    """Resolve any accepted spelling, without importing the user's code."""
    if ":" in text:
        return Game(absolute_reference(text))
    rom_ids = {_squeeze(rom): rom for rom in roms.get_all_rom_ids()} | _NICKNAMES
    if rom := rom_ids.get(_squeeze(text)):
        return Game(rom, is_atari=True)
    for gym_id, spec in gymnasium.registry.items():
        if gym_id.lower() == text.lower():
            if _is_atari(spec):
                return Game(spec.kwargs["game"], True, spec.kwargs["repeat_action_probability"])
            return Game(gym_id)
    names = [*rom_ids.values()]
    names += [i for i, spec in gymnasium.registry.items() if "-v" in text or not _is_atari(spec)]
    raise RbiError(
        f"There is no game {text!r}.{did_you_mean(text, names)} A game is an Atari name (qbert), "
        "a Gymnasium id (CartPole-v1), or your own environment as module:name or file.py:name."
    )


def make_envs(game_id: str, count: int, settings: EnvSettings) -> Envs:
    game = find_game(game_id)
    if not game.is_atari:
        return GymEnvs(lambda: _make_gym_env(game.id), count)
    if game.id in _multiplayer_roms():
        raise RbiError(f"{game.id} needs two players, which ALE does not offer. Pick another game.")
    return AtariEnvs(game.id, count, settings)


def probe_spaces(game_id: str, settings: EnvSettings) -> Spaces:
    envs = make_envs(game_id, 1, settings)
    envs.close()
    return envs.spaces


def _make_gym_env(game_id: str) -> gymnasium.Env[Any, Any]:
    source, _, name = game_id.rpartition(":")
    module = import_source(source) if source else None
    if module and hasattr(module, name):
        factory = getattr(module, name)
        env = factory() if callable(factory) else factory
        if not callable(factory) or not isinstance(env, gymnasium.Env):
            raise RbiError(
                f"{game_id} must be a gymnasium.Env class, or a function that returns a new "
                f"environment, but it gave a {type(env).__name__}."
            )
        return env
    if name not in gymnasium.registry:
        raise RbiError(
            f"{source} neither defines nor registers {name!r}.{did_you_mean(name, dir(module))}"
        )
    try:
        return gymnasium.make(name, disable_env_checker=True)
    except gymnasium.error.DependencyNotInstalled as error:
        raise RbiError(f"{name} needs a package that is missing: {error}") from error


def _multiplayer_roms() -> set[str]:
    # ALE ends the whole process when it is given one of these. It registers no id for them.
    playable = {spec.kwargs["game"] for spec in gymnasium.registry.values() if _is_atari(spec)}
    return set(roms.get_all_rom_ids()) - playable


def _is_atari(spec: gymnasium.envs.registration.EnvSpec) -> bool:
    return str(spec.entry_point).startswith("ale_py")


def _squeeze(name: str) -> str:
    return "".join(letter for letter in name.lower() if letter not in "_- ")

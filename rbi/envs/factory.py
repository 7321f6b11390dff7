"""Creating one Gymnasium environment from its id, with its arguments and wrappers."""

import weakref
from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rbi.envs.conversion.frame_skip import FrameSkip
from rbi.envs.settings import EnvSettings
from rbi.envs.suites import extras, minatar
from rbi.envs.suites.external import ExternalEnv
from rbi.errors import RbiError
from rbi.imports import find_named, is_defined, is_in_memory, require_fit, short_reference
from rbi.interfaces import OUTSIDE

_made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The unwrapped environments that this process has made and that still exist, by `id`."""


def make_gym_env(game_id: str, settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    """Create one environment, and apply `settings.wrappers` to it.

    `game_id` is a Gymnasium id, a MinAtar or PyBullet id, `outside/name`, or `source:name`. The
    source is a module or a file that either defines `name` or registers it with Gymnasium.
    """
    source, _, name = game_id.rpartition(":")
    if not source and (minatar_game := name.removeprefix(minatar.PREFIX)) in minatar.GAMES:
        arguments = (minatar_game, settings.full_action_space)
        require_fit(name, minatar.MinAtar, arguments, settings.kwargs, "env.kwargs")
        env: gymnasium.Env[Any, Any] = minatar.MinAtar(*arguments, **settings.kwargs)
    elif not source and name.startswith(OUTSIDE):
        env = ExternalEnv(name, settings.kwargs)
    elif not source and name in extras.BULLET_IDS:
        extras.register_bullet(name)
        env = extras.QuietStart(_make_registered(name, settings.kwargs))
    elif (source and is_defined(game_id)) or name not in gymnasium.registry:
        env = _call_factory(game_id, (), settings.kwargs, "env.kwargs")
    else:
        env = _make_registered(name, settings.kwargs)
    if settings.version >= 2:
        _require_new(game_id, env)
    for wrapper in settings.wrappers:
        own_kwargs = {key: value for key, value in wrapper.items() if key != "name"}
        env = _call_factory(wrapper["name"], (env,), own_kwargs, "env.wrappers")
    skips = settings.frame_skip > 1 and settings.version > 1
    return FrameSkip(env, settings.frame_skip) if skips else env


def _require_new(game_id: str, env: Any) -> None:
    """Raise RbiError if the environment inside `env`'s wrappers was handed out before."""
    if id(inner := env.unwrapped) in _made:
        raise RbiError(
            f"{short_reference(game_id)} has returned the same {type(inner).__name__} object "
            "twice, so episodes would be mixed up. Create a new environment in each call. To have "
            "one copied, pass the environment itself to rbi.train."
        )
    _made[id(inner)] = inner


def _make_registered(name: str, kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    """Call `gymnasium.make`, with clear errors for wrong arguments and missing packages."""
    spec = gymnasium.spec(name)
    try:
        if isinstance(spec.entry_point, str):
            own_kwargs = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
            require_fit(
                name, load_env_creator(spec.entry_point), (), spec.kwargs | own_kwargs, "env.kwargs"
            )
        return gymnasium.make(name, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise extras.missing_package(name, spec.entry_point, error) from error


def _call_factory(
    reference: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> gymnasium.Env[Any, Any]:
    """Call the class or function at `module:name`, which must return an environment.

    `key` is the config key that errors name as the source of `kwargs`.
    """
    env = factory = find_named(reference, "neither defines nor registers", gymnasium.registry)
    reference = short_reference(reference) if is_in_memory(reference) else reference
    if callable(factory):
        require_fit(reference, factory, args, kwargs, key)
        if isinstance(env := factory(*args, **kwargs), gymnasium.Env):
            return env
    raise RbiError(
        f"{reference} must be a gymnasium.Env class, or a function that returns a new "
        f"environment, but it gave a {type(env).__name__}."
    )

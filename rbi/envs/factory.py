"""One Gymnasium environment, made with its arguments and wrapped."""

from collections.abc import Mapping
from typing import Any

import gymnasium
from gymnasium.envs.registration import load_env_creator

from rbi.envs import extras, minatar
from rbi.envs.external import Outside
from rbi.envs.settings import EnvSettings
from rbi.errors import RbiError, did_you_mean
from rbi.imports import import_source, require_fit
from rbi.interfaces import OUTSIDE


def make_gym_env(game_id: str, settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    source, _, name = game_id.rpartition(":")
    is_defined = source and hasattr(import_source(source), name)
    if not source and (small := name.removeprefix(minatar.PREFIX)) in minatar.GAMES:
        arguments = (small, settings.full_action_space)
        require_fit(name, minatar.MinAtar, arguments, settings.kwargs, "env.kwargs")
        env: gymnasium.Env[Any, Any] = minatar.MinAtar(*arguments, **settings.kwargs)
    elif not source and name.startswith(OUTSIDE):
        env = Outside(name, settings.kwargs)
    elif not source and name in extras.BULLET_IDS:
        extras.register_bullet(name)
        env = extras.QuietStart(_make_registered(name, settings.kwargs))
    elif is_defined or name not in gymnasium.registry:
        env = _call(game_id, (), settings.kwargs, "env.kwargs")
    else:
        env = _make_registered(name, settings.kwargs)
    for wrapper in settings.wrappers:
        own = {key: value for key, value in wrapper.items() if key != "name"}
        env = _call(wrapper["name"], (env,), own, "env.wrappers")
    return env


def _make_registered(name: str, kwargs: Mapping[str, Any]) -> gymnasium.Env[Any, Any]:
    spec = gymnasium.spec(name)
    try:
        if isinstance(spec.entry_point, str):
            own = {key: value for key, value in kwargs.items() if key != "max_episode_steps"}
            require_fit(
                name, load_env_creator(spec.entry_point), (), spec.kwargs | own, "env.kwargs"
            )
        return gymnasium.make(name, disable_env_checker=True, **kwargs)
    except gymnasium.error.DependencyNotInstalled as error:
        raise extras.missing_package(name, spec.entry_point, error) from error


def _call(
    reference: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> gymnasium.Env[Any, Any]:
    source, _, name = reference.rpartition(":")
    module = import_source(source)
    if not hasattr(module, name):
        offer = did_you_mean(name, dir(module))
        raise RbiError(f"{source} neither defines nor registers {name!r}.{offer}")
    made = factory = getattr(module, name)
    if callable(factory):
        require_fit(reference, factory, args, kwargs, key)
        if isinstance(made := factory(*args, **kwargs), gymnasium.Env):
            return made
    raise RbiError(
        f"{reference} must be a gymnasium.Env class, or a function that returns a new "
        f"environment, but it gave a {type(made).__name__}."
    )

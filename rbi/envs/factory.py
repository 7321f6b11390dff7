"""Creating an environment, a game of several agents or a batched simulator from its id."""

import functools
import inspect
import weakref
from collections.abc import Mapping
from typing import Any, TypeAlias

import gymnasium
from gymnasium.envs.registration import load_env_creator
from gymnasium.vector import SyncVectorEnv, VectorEnv

from rbi.envs.conversion.frame_skip import FrameSkip
from rbi.envs.multi_agent.turns import is_pettingzoo
from rbi.envs.settings import EnvSettings
from rbi.envs.simulator import FirstEnv, Simulator
from rbi.envs.suites import extras, minatar
from rbi.envs.suites.external import ExternalEnv
from rbi.envs.suites.names import MINATAR_GAMES
from rbi.errors import RbiError, did_you_mean
from rbi.imports import (
    WrongArgumentsError,
    find_named,
    import_source,
    is_defined,
    is_in_memory,
    require_fit,
    short_reference,
)
from rbi.interfaces import OUTSIDE

_Made: TypeAlias = gymnasium.Env[Any, Any] | VectorEnv

_made: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The unwrapped environments that this process has made and that still exist, by `id`."""


def is_environment(value: object) -> bool:
    """Return whether `value` is an environment of Gymnasium or PettingZoo, or a batch of them."""
    return isinstance(value, gymnasium.Env | VectorEnv) or is_pettingzoo(value)


def make_gym_env(game_id: str, settings: EnvSettings) -> gymnasium.Env[Any, Any]:
    """Create one environment with its wrappers. Of a batched simulator, it is the first."""
    made = make_env_or_simulator(game_id, 1, settings)
    return FirstEnv(made) if isinstance(made, Simulator) else made


def make_env_or_simulator(
    game_id: str, count: int, settings: EnvSettings
) -> gymnasium.Env[Any, Any] | Simulator:
    """Create one environment, or else a batched simulator, which is asked for `count`.

    `game_id` is a Gymnasium id, a MinAtar or PyBullet id, `outside/name`, `envpool:id`,
    `pettingzoo:id`, or `source:name`. The source is a module or a file that either defines `name`
    or registers it with Gymnasium. The environment may be one of PettingZoo's.
    """
    wanted = _batch_arguments(game_id, count, settings)
    env = _create(game_id, settings, wanted)
    skips = settings.frame_skip > 1 and settings.version > 1
    if not isinstance(env, VectorEnv):
        if settings.vector:
            raise RbiError(
                f"{short_reference(game_id)} gives a single environment, and env.vector is for "
                "Gymnasium ids. Leave it out, or return a gymnasium.vector.VectorEnv."
            )
        if wanted:  # Its parameter of that name means something else.
            env.close()
            env = _create(game_id, settings, {})
        env = _wrapped(env, settings)
        if skips and is_pettingzoo(env):
            raise RbiError(
                "env.frame_skip is for a single agent. Leave it out, and name a PettingZoo wrapper "
                "that skips frames in env.wrappers."
            )
        return FrameSkip(env, settings.frame_skip) if skips else env
    if skips:
        raise RbiError(
            "env.frame_skip can't repeat actions in a batched simulator, whose episodes end at "
            "different steps. Leave it out, and repeat them inside the simulator."
        )

    def remake(seed: int) -> Any:
        return _wrapped(_create(game_id, settings, wanted | {"seed": seed}), settings)

    is_fixed = "num_envs" not in wanted or env.num_envs != count
    return Simulator(_wrapped(env, settings), remake if "seed" in wanted else None, is_fixed)


def _batch_arguments(game_id: str, count: int, settings: EnvSettings) -> dict[str, int]:
    """Return the `num_envs` and the `seed` that the factory takes, unless the user has set them."""
    given = set(settings.kwargs)
    if _is_envpool(game_id):
        names = {"num_envs", "seed"}
    elif ":" in game_id and is_defined(game_id) and callable(factory := find_named(game_id)):
        given |= set(getattr(factory, "keywords", ()))
        made_by = factory.func if isinstance(factory, functools.partial) else factory
        if isinstance(made_by, type) and not issubclass(made_by, VectorEnv):
            return {}
        # Gymnasium's generic base class hides a class's own signature.
        own = inspect.getattr_static(factory, "__init__") if isinstance(factory, type) else factory
        names = set(inspect.signature(own).parameters)
    else:
        names = {"num_envs"} if _uses_vector_entry_point(game_id, settings) else set()
    if "num_envs" not in names:
        return {}
    return {key: v for key, v in {"num_envs": count, "seed": 0}.items() if key in names - given}


def _create(game_id: str, settings: EnvSettings, batch_arguments: Mapping[str, int]) -> _Made:
    """Create what `game_id` names, without `settings.wrappers`."""
    source, _, name = game_id.rpartition(":")
    kwargs = {**settings.kwargs, **batch_arguments}
    if not source and (minatar_game := name.removeprefix(minatar.PREFIX)) in MINATAR_GAMES:
        arguments = (minatar_game, settings.full_action_space)
        require_fit(name, minatar.MinAtar, arguments, settings.kwargs, "env.kwargs")
        env: _Made = minatar.MinAtar(*arguments, **settings.kwargs)
    elif not source and name.startswith(OUTSIDE):
        env = ExternalEnv(name, settings.kwargs)
    elif not source and name in extras.BULLET_IDS:
        extras.register_bullet(name)
        env = extras.QuietStart(_make_registered(name, settings.kwargs))
    elif _is_envpool(game_id):
        env = _make_envpool(name, kwargs)
    elif source == "pettingzoo":
        env = extras.make_pettingzoo(name, kwargs)
    elif (source and is_defined(game_id)) or name not in gymnasium.registry:
        env = _call_factory(game_id, (), kwargs, "env.kwargs")
    elif _uses_vector_entry_point(game_id, settings):
        env = _make_registered_vector(name, kwargs)
    else:
        env = _make_registered(name, kwargs)
    if settings.version >= 2:
        inner = env.unwrapped
        for one in [inner, *(inner.envs if isinstance(inner, SyncVectorEnv) else [])]:
            _require_new(game_id, one)
    return env


def _wrapped(env: Any, settings: EnvSettings) -> Any:
    """Apply `settings.wrappers`, which have to keep a simulator batched and an environment not."""
    for wrapper in settings.wrappers:
        name, is_batched = wrapper["name"], isinstance(env, VectorEnv)
        own_kwargs = {key: value for key, value in wrapper.items() if key != "name"}
        other_kind = gymnasium.Wrapper if is_batched else VectorEnv
        fits = other_kind not in getattr(
            find_named(name, "neither defines nor registers"), "__mro__", ()
        )
        if is_pettingzoo(env) and gymnasium.Wrapper in getattr(find_named(name), "__mro__", ()):
            raise RbiError(
                f"env.wrappers: {name} is for a single agent. Use a wrapper like those of "
                "pettingzoo.utils.wrappers."
            )
        if fits:
            env = _call_factory(name, (env,), own_kwargs, "env.wrappers")
        if not fits or isinstance(env, VectorEnv) != is_batched:
            kind, module = ("batched", ".vector") if is_batched else ("single", "")
            raise RbiError(
                f"env.wrappers: {name} does not fit this environment, which is {kind}. Use a "
                f"wrapper like those of gymnasium.wrappers{module}."
            )
    return env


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


def _uses_vector_entry_point(game_id: str, settings: EnvSettings) -> bool:
    """Return whether the user asks for an id's batched simulator, or the id has nothing else."""
    spec = gymnasium.registry.get(game_id.rpartition(":")[2])
    return spec is not None and (settings.vector or spec.entry_point is None)


def _make_registered_vector(name: str, kwargs: Mapping[str, Any]) -> VectorEnv:
    """Create the batched simulator that is registered as an id's `vector_entry_point`."""
    spec = gymnasium.spec(name)
    if (entry_point := spec.vector_entry_point) is None:
        raise RbiError(f"{name} has no vector_entry_point in Gymnasium. Leave out env.vector.")
    creator = load_env_creator(entry_point) if isinstance(entry_point, str) else entry_point
    require_fit(name, creator, (), {**spec.kwargs, **kwargs}, "env.kwargs")
    return gymnasium.make_vec(name, vectorization_mode="vector_entry_point", **kwargs)


def _is_envpool(game_id: str) -> bool:
    return game_id.startswith("envpool:") and not is_defined(game_id)


def _make_envpool(name: str, kwargs: Mapping[str, Any]) -> VectorEnv:
    """Create the EnvPool of a task."""
    envpool = import_source("envpool")
    if name not in (tasks := envpool.list_all_envs()):
        raise RbiError(f"EnvPool has no task {name!r}.{did_you_mean(name, tasks)}")
    try:
        env = envpool.make_gymnasium(name, **kwargs)
    except (TypeError, ValueError, AssertionError) as error:
        raise WrongArgumentsError(f"env.kwargs does not fit envpool:{name}: {error}") from error
    if not isinstance(env, VectorEnv):
        raise RbiError("This EnvPool is too old to be a VectorEnv. Run pip install -U envpool.")
    return env


def _call_factory(
    reference: str, args: tuple[Any, ...], kwargs: Mapping[str, Any], key: str
) -> _Made:
    """Call the class or function at `module:name`, which must return an environment.

    `key` is the config key that errors name as the source of `kwargs`.
    """
    env = factory = find_named(reference, "neither defines nor registers", gymnasium.registry)
    reference = short_reference(reference) if is_in_memory(reference) else reference
    if callable(factory):
        require_fit(reference, factory, args, kwargs, key)
        if is_environment(env := factory(*args, **kwargs)):
            return env
    raise RbiError(
        f"{reference} must be a gymnasium.Env class, or a function that returns a new "
        f"environment, VectorEnv or PettingZoo game, but it gave a {type(env).__name__}."
    )

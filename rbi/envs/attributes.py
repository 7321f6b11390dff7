"""Setting the attributes of an environment or a batched simulator, through its wrappers."""

from typing import Any

import gymnasium
from gymnasium.vector import AsyncVectorEnv, SyncVectorEnv, VectorEnv, VectorWrapper

from rbi.errors import RbiError, did_you_mean


def set_attribute(env: gymnasium.Env[Any, Any] | VectorEnv, name: str, value: Any) -> None:
    """Set an attribute on the outermost wrapper that has it, or else on the environment itself.

    Unlike Gymnasium's own setters, it raises RbiError if there is no such attribute.
    """
    owner: Any = env
    while not hasattr(owner, name) and isinstance(owner, gymnasium.Wrapper | VectorWrapper):
        owner = owner.env
    if isinstance(owner, SyncVectorEnv):
        for one in owner.envs:
            set_attribute(one, name, value)
    elif isinstance(owner, AsyncVectorEnv) and all(owner.call("has_wrapper_attr", name)):
        owner.set_attr(name, [value] * owner.num_envs)  # It would share out a value that is a list.
    else:
        _assign(owner, name, value)


def _assign(owner: object, name: str, value: Any) -> None:
    where = f"curriculum.{name}: {type(owner).__name__}"
    if not hasattr(owner, name):
        raise RbiError(
            f"{where} and its wrappers have no attribute {name!r}."
            f"{did_you_mean(name, dir(owner))} Name one that exists once the environment is made."
        )
    if callable(getattr(owner, name)):
        raise RbiError(f"{where}.{name} is a method. Name an attribute, or a property.")
    try:
        setattr(owner, name, value)
    except AttributeError as error:
        raise RbiError(f"{where}.{name} can't be set: {error}. Give it a setter.") from error

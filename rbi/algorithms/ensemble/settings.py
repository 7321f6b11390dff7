"""An ensemble's settings, and how each member's are derived from them."""

import dataclasses
import functools
import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BeforeValidator, Field, ValidationError

from rbi.algorithms.actor_critic.algorithm import RULES
from rbi.algorithms.actor_critic.settings import ActorCriticSettings
from rbi.errors import did_you_mean
from rbi.interfaces import BEHAVIOURAL, EXPLORE
from rbi.settings import FIXED, KWARGS, Table, flatten, nest, settings

_SHARED = ("batch", "replay_ratio", "n_step", "replay", "schedule")
"""Settings that no member can have for itself, since all train on the same batch."""
_TAKEN_NAMES = (EXPLORE, BEHAVIOURAL, "all")
_PLAIN = ActorCriticSettings()


def _member(given: Any) -> Any:
    """Check a member as the user wrote it, and return it as a table."""
    table = {"algorithm": given} if isinstance(given, str) else given
    if not isinstance(table, dict) or table.get("algorithm") not in list(RULES):
        raise ValueError(
            f'Write a member as "sac", or as {{algorithm = "sac", ...}}. It can be '
            f"{', '.join(RULES)}"
        )
    return table


Members = tuple[Annotated[Table, BeforeValidator(_member)], ...]


@settings
class EnsembleSettings(ActorCriticSettings):
    """Settings of an ensemble. A member has these, its algorithm's rule, and then its own."""

    members: Annotated[Members, Field(min_length=1, max_length=64), FIXED] = (
        {"algorithm": "tqc"},
        {"algorithm": "sac"},
        {"algorithm": "td3"},
    )
    """The members: each an algorithm's name, or a table of `algorithm`, `name` and settings."""

    def __post_init__(self) -> None:
        self.by_member()

    def by_member(self) -> dict[str, ActorCriticSettings]:
        """Return each member's settings, by its name."""
        tables = dataclasses.asdict(self)
        names = [one.name for one in dataclasses.fields(_PLAIN) if one.name != "schedule"]
        shared = dict(flatten({name: tables[name] for name in names}))
        found: dict[str, ActorCriticSettings] = {}
        for member in self.members:
            own = dict(flatten(member))
            algorithm = own.pop("algorithm")
            name = _name(own.pop("name", None), algorithm, found)
            found[name] = self._settings_of(name, shared, RULES[algorithm], own)
        return found

    def _settings_of(
        self, name: str, shared: Mapping[str, Any], rule: Mapping[str, Any], own: Mapping[str, Any]
    ) -> ActorCriticSettings:
        for key in own:
            if key.partition(".")[0] in _SHARED:
                raise ValueError(f"all members share {key}. Take it out of {name}'s table")
            if key not in shared and KWARGS not in key:
                offer = did_you_mean(key, shared)
                raise ValueError(f"{name} has no setting {key!r}.{offer} Mend it in `members`")
        for key in rule.keys() - own.keys():
            default = functools.reduce(getattr, key.split("."), _PLAIN)
            if shared[key] not in (default, rule[key]):
                raise ValueError(f"{key} is part of what {name} is. Set it in that member's table")
        # A user's subclass may schedule settings of its own, which no member has.
        schedule = {key: points for key, points in self.schedule.items() if key in shared}
        try:
            return ActorCriticSettings(**nest({**shared, **rule, **own}), schedule=schedule)
        except ValidationError as error:
            first = error.errors()[0]
            place = " ".join([name, ".".join(map(str, first["loc"]))]).strip()
            problem = first["msg"].removeprefix("Value error, ")
            raise ValueError(f"in the member {place}: {problem}") from None


def _name(given: Any, algorithm: str, taken: Mapping[str, Any]) -> str:
    """Check a member's given name, or make one: the second `sac` is `sac_2`."""
    if given is None:
        numbered = (f"{algorithm}_{number}" for number in range(2, len(taken) + 3))
        return next(name for name in (algorithm, *numbered) if name not in taken)
    is_plain = isinstance(given, str) and re.fullmatch(r"[\w-]{1,24}", given, re.ASCII)
    if not is_plain or given in (*taken, *_TAKEN_NAMES):
        raise ValueError(
            f"a member can't be named {given!r}. Give up to 24 letters, digits, - and _, and "
            f"none of {', '.join([*taken, *_TAKEN_NAMES])}"
        )
    return str(given)

"""Settings that change over a run."""

import copy
import functools
import itertools
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator

from rbi.interfaces import Progress
from rbi.settings import Fraction

_Settings = TypeVar("_Settings")
_Points = tuple[tuple[Fraction, float], ...]


def _in_order(points: _Points) -> _Points:
    if any(one[0] >= other[0] for one, other in itertools.pairwise(points)):
        raise ValueError("Give [share of the run, value] pairs, with the shares rising")
    return points


Schedules = dict[str, Annotated[_Points, AfterValidator(_in_order)]]


def working_copy(settings: _Settings) -> _Settings:
    """Settings for `follow_schedules` to change. Each schedule gets its point at the start."""
    own: Any = copy.deepcopy(settings)
    for key, points in own.schedule.items():
        if points and points[0][0] > 0:
            own.schedule[key] = ((0.0, getattr(*_place(own, key))), *points)
    return own


def follow_schedules(settings: Any, progress: Progress) -> dict[str, float]:
    """Set a `working_copy` to its values at this point of the run, and return those."""
    now = {
        key: float(np.interp(progress.fraction, *np.transpose(points)))
        for key, points in settings.schedule.items()
        if points
    }
    for key, value in now.items():
        object.__setattr__(*_place(settings, key), value)
    return now


def _place(settings: Any, key: str) -> tuple[Any, str]:
    *groups, name = key.split(".")
    return functools.reduce(getattr, groups, settings), name

"""Settings that change over a run."""

import copy
import functools
import itertools
from collections.abc import Mapping
from typing import Annotated, Any, TypeVar

import numpy as np
from pydantic import AfterValidator

from rbi.interfaces import Progress
from rbi.settings import CURRICULUM, Fraction

_Settings = TypeVar("_Settings")
_Points = tuple[tuple[Fraction, float], ...]


def _in_order(points: _Points) -> _Points:
    if any(one[0] >= other[0] for one, other in itertools.pairwise(points)):
        raise ValueError("Give [fraction of the run, value] pairs, with the fractions rising")
    return points


Schedules = dict[str, Annotated[_Points, AfterValidator(_in_order)]]


def scheduled_values(settings: Any, progress: Progress) -> dict[str, float]:
    """Return, by dotted key, the value that each scheduled setting has at this point of the run.

    The curriculum's schedules are left out, since they are not the algorithm's.
    """
    values = {}
    for key, points in settings.schedule.items():
        if points and not key.startswith(f"{CURRICULUM}."):
            start = functools.reduce(getattr, key.split("."), settings)
            value = value_at(start, points, progress.fraction)
            values[key] = round(value) if key == "n_step" else value
    return values


def value_at(start: float, points: _Points, fraction: float) -> float:
    """Return a schedule's value. It begins at `start`, and is linear between its points."""
    if points[0][0] > 0:
        points = ((0.0, start), *points)
    return float(np.interp(fraction, *np.transpose(points)))


def current_settings(settings: _Settings, progress: Progress) -> _Settings:
    """Return a copy of the run's settings with each scheduled one at its present value."""
    return with_values(settings, scheduled_values(settings, progress))


def with_values(settings: _Settings, values: Mapping[str, Any]) -> _Settings:
    """Return a copy of the settings with these values, by dotted key.

    They are not validated: a schedule's points have been, and a compiled step gives tensors.
    """
    settings = copy.copy(settings) if values else settings
    for key, value in values.items():
        name, _, rest = key.partition(".")
        value = with_values(getattr(settings, name), {rest: value}) if rest else value
        object.__setattr__(settings, name, value)
    return settings

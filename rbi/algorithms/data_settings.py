"""Which data set an algorithm learns from."""

from pathlib import Path
from typing import Annotated

from pydantic import AfterValidator

from rbi.settings import FIXED, Count, settings


def _absolute(path: str) -> str:
    return str(Path(path).expanduser().resolve()) if path else path


@settings
class DataSettings:
    """The data set."""

    path: Annotated[str, AfterValidator(_absolute)] = ""
    """Its folder. If that moves, give the new place on a resume."""
    id: Annotated[str, FIXED] = ""
    """A digest of its contents, which is filled in when the run is made."""
    episodes: Annotated[Count, FIXED] = 0
    """Use only this many of its episodes, picked by the seed; 0 is all."""

"""run.json: who a run is, and how each of its launches was set up."""

import json
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeAlias

from pydantic import AfterValidator, BaseModel, Field

from rbi.errors import DamagedError, RbiError
from rbi.store.files import read_whole

FORMAT = 1

State: TypeAlias = Literal["running", "finished", "stopped", "failed", "killed"]


_LATER_KEYS: dict[str, dict[str, Any]] = {
    "steps": {"actors.device": "cpu", "learner.compile": False},
    "discount": {"random_shift": 0, "schedule": {}},
    "optimiser.lr": {
        "optimiser.weight_decay": 0.0,
        "optimiser.rmsprop_decay": 0.95,
        "optimiser.rmsprop_centred": True,
        **{f"optimiser.{part}_lr_scale": 1.0 for part in ("encoder", "lstm", "policy", "value")},
    },
    "network.hidden": {
        "network.pooling": [],
        "network.grids": [0],
        "network.encoder": "convolutions",
        "network.kwargs": {},
        "network.impala_channels": [16, 32, 32],
    },
    "gae_lambda": {"objective": "clipped", "baseline": True, "whole_episodes": False},
    "rbi.c_min": {
        "rbi.step": "reroute",
        "rbi.delta": 0.25,
        "rbi.epsilon": 0.5,
        "rbi.temperature": 1.0,
    },
    "replay.capacity": {"replay.hindsight": 0.0, "replay.hindsight_steps": 100},
    "target_every": {
        "double": True,
        "dueling": True,
        "average_over": 1,
        "noisy": False,
        "noisy_scale": 0.5,
        "value.kind": "scalar",
        "value.atoms": 51,
        "value.min": -10.0,
        "value.max": 10.0,
        "value.huber": 1.0,
        "replay.max_lag": 1,
        "replay.priority_from": "td_error",
    },
    "exploration.base": {"exploration.longest_repeat": 1, "exploration.lowest": 0.0},
}
"""What older runs lack, by a key that such a run has, with the values that they trained with."""


def _with_later_keys(config: dict[str, Any]) -> dict[str, Any]:
    """So that listings and plots, which know no algorithm, can set old runs beside new ones."""
    later = [pair for sign, keys in _LATER_KEYS.items() if sign in config for pair in keys.items()]
    return config | {key: value for key, value in later if key not in config}


class Identity(BaseModel, frozen=True):
    """What experiments are numbered under."""

    game: str
    algorithm: str
    identifier: str

    def __str__(self) -> str:
        return f"{self.algorithm} {self.identifier} {self.game}"


class Launch(BaseModel):
    """One start of a learner on the run."""

    started: str
    config: Annotated[dict[str, Any], AfterValidator(_with_later_keys)]
    changes: dict[str, tuple[Any, Any]]
    """Each key that differs from the launch before, with its old and its new value."""
    init_from: str | None = None
    store: str
    serial: bool
    hardware: str
    user: str
    host: str
    versions: dict[str, str]
    git_commit: str | None
    signature: str | None = None
    """Shows that this user chose the code that the config names."""


class Record(BaseModel):
    format: int = FORMAT
    identity: Identity
    experiment: int
    game_id: str
    algorithm_file: str | None = None
    """For a user's algorithm in a file, its whole `/path/file.py:Name`."""
    frames_per_step: int
    state: State = "running"
    """As last written. A run that is "running" without a learner was killed."""
    error: str | None = None
    launches: Annotated[list[Launch], Field(min_length=1)]

    @property
    def algorithm_id(self) -> str:
        return self.algorithm_file or self.identity.algorithm

    @property
    def latest(self) -> Launch:
        return self.launches[-1]

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            values = json.loads(read_whole(path))
            if values["format"] > FORMAT:
                raise RbiError(
                    f"{path.parent} has format {values['format']}, and this rbi reads up to "
                    f"{FORMAT}. Upgrade rbi."
                )
            return cls.model_validate(values)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise DamagedError(f"{path} is damaged, or is not the record of a run") from error

"""Reading and validation of a study file: environments x algorithms x variants x seeds."""

import itertools
import logging
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, Field, ValidationError

from rbi.algorithms.registry import require_known
from rbi.aliases import SCHEDULE, current_key
from rbi.config.config import Config, all_keys
from rbi.config.keys import split_open_table
from rbi.config.overrides import Override, TomlFile
from rbi.config.resolve import new_config, overridden
from rbi.envs.games import Game, find_game, probe_spaces
from rbi.envs.suites.names import SUITES
from rbi.errors import RbiError, did_you_mean
from rbi.imports import short_reference
from rbi.runs.catalogue import Catalogue, require_identifier
from rbi.runs.directory import RunDirectory
from rbi.runs.record import Identity
from rbi.runtime.launch.setup import with_data

_MAX_RUNS = 100_000
_log = logging.getLogger(__name__)

_Names = Annotated[
    list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v), Field(min_length=1)
]
_Seeds = Annotated[int, Field(ge=1, le=_MAX_RUNS)] | Annotated[list[int], Field(min_length=1)]


class _Study(BaseModel, extra="forbid"):
    """The schema of a study file."""

    name: str
    preset: str
    protocol: str | None = None
    games: _Names
    algorithms: _Names
    seeds: _Seeds = 1
    settings: dict[str, Any] = {}
    algorithm: dict[str, dict[str, Any]] = {}
    variants: dict[str, dict[str, Any]] = {}


@dataclass(frozen=True)
class Job:
    """One run of a study. Its `key`, the identity and the seed, finds the run again later."""

    identity: Identity
    seed: int
    config: Config
    variant: str
    """The name of its variant, if that applies to its algorithm."""

    def __str__(self) -> str:
        return f"{self.identity} seed {self.seed}"

    @property
    def key(self) -> tuple[Identity, int]:
        return self.identity, self.seed


def runs_by_job(catalogue: Catalogue) -> dict[tuple[Identity, int], RunDirectory]:
    """Map each job key to its run: the first experiment with that identity and seed."""
    records = sorted(catalogue.records(), key=lambda pair: pair[0].experiment, reverse=True)
    return {(record.identity, record.latest.config["seed"]): run for record, run in records}


def read_study(path: Path, allow_import: bool = False) -> list[Job]:
    """Return a study's jobs with validated configs, ordered so that the first seed's come first."""
    file = TomlFile(path)
    study = _parse_study(file)
    seeds = list(range(study.seeds)) if isinstance(study.seeds, int) else study.seeds
    for name in study.algorithms:
        require_known(name)
    if unlisted := sorted(set(study.algorithm) - set(study.algorithms)):
        raise RbiError(
            f"{path}: [algorithm.{unlisted[0]}] is not among `algorithms`. Add it there."
        )
    variants = _variant_overrides(file, study)
    games = [game for name in study.games for game in SUITES.get(name, [name])]
    combinations = list(itertools.product(map(find_game, games), study.algorithms))
    if len(combinations) * len(variants) * len(seeds) > _MAX_RUNS:
        raise RbiError(f"{path} asks for more than {_MAX_RUNS:,} runs. Split it up.")
    for algorithm, (variant, overrides) in itertools.product(study.algorithms, variants.items()):
        if lacked := [one.key for one in overrides if not _has_key(algorithm, one.key)]:
            _log.info(
                "%s has no %s, which the variant %s sets.", algorithm, ", ".join(lacked), variant
            )
    configs = [
        found
        for game, algorithm in combinations
        for found in _configure_variants(file, study, allow_import, game, algorithm, variants)
    ]
    jobs = [
        Job(
            identity,
            seed,
            overridden(config, [Override("seed", seed, file.place("seeds"))]),
            variant=identity.identifier[len(study.name) + 1 :],
        )
        for seed in seeds
        for identity, config in configs
    ]
    names: set[str] = set()
    for name in map(str, jobs):
        if name in names:
            raise RbiError(f"{path} asks for {name} twice. Remove one, or make it a variant.")
        names.add(name)
    return jobs


def _parse_study(file: TomlFile) -> _Study:
    """Validate the file against the schema, raising an `RbiError` that names the faulty line."""
    try:
        return _Study.model_validate({"name": file.path.stem} | file.tables)
    except ValidationError as error:
        first = min(error.errors(), key=lambda found: found["type"] != "extra_forbidden")
        key, known = str(first["loc"][0]), _Study.model_fields
        if first["type"] == "extra_forbidden":
            problem = (
                f"a study has no key {key!r}.{did_you_mean(key, known)} Settings go in [settings]"
            )
        elif first["type"] == "missing":
            problem = f"`{key}` is missing. A study names its preset, games and algorithms"
        else:
            problem = f"`{key}` is wrong. {first['msg']}"
        raise RbiError(f"{file.place(key)}: {problem}.") from None


def _variant_overrides(file: TomlFile, study: _Study) -> dict[str, list[Override]]:
    """Return each variant's settings. Raise RbiError for a key that no algorithm has."""
    variants = {
        name: file.overrides(tables, f"variants.{name}.")
        for name, tables in (study.variants or {"": {}}).items()
    }
    for key, _, origin, _ in itertools.chain(*variants.values()):
        if not any(_has_key(algorithm, key) for algorithm in study.algorithms):
            known = {key for algorithm in study.algorithms for key in all_keys(algorithm)}
            verb = "has" if len(study.algorithms) == 1 else "have"
            raise RbiError(
                f"{origin}: {' and '.join(study.algorithms)} {verb} no setting {key!r}."
                f"{did_you_mean(key, known)} `rbi config ALGORITHM GAME` lists them."
            )
    return variants


def _has_key(algorithm: str, key: str) -> bool:
    """Return whether an algorithm has a setting or, for a schedule, the setting that it is of."""
    table, inner = split_open_table(key) or (key, "")
    if table == SCHEDULE and inner:
        return _has_key(algorithm, inner)
    return table == "preset" or current_key(table) in all_keys(algorithm)


def _configure_variants(
    file: TomlFile,
    study: _Study,
    allow_import: bool,
    game: Game,
    algorithm: str,
    variants: dict[str, list[Override]],
) -> list[tuple[Identity, Config]]:
    """Return the identity and the config, without a seed, of each variant that an algorithm runs.

    It takes those of a variant's keys that it has. If it lacks some, the variant is left out where
    another gives the same config. If it lacks all, its runs are not named after the variant.
    """
    configured, whole = {}, []
    for variant, overrides in variants.items():
        applying = [one for one in overrides if _has_key(algorithm, one.key)]
        identifier = f"{study.name}-{variant}" if variant else study.name
        require_identifier(identifier)
        config = _configure(file, study, allow_import, game, algorithm, applying)
        identity = Identity(
            game=game.name,
            algorithm=short_reference(config.algorithm),
            identifier=identifier if applying or not overrides else study.name,
        )
        configured[variant] = identity, config
        whole += [variant] if len(applying) == len(overrides) else []
    taken, kept = [configured[variant][1].values() for variant in whole], []
    for variant, (identity, config) in configured.items():
        if variant in whole or config.values() not in taken:
            taken.append(config.values())
            kept.append((identity, config))
    return kept


def _configure(
    file: TomlFile,
    study: _Study,
    allow_import: bool,
    game: Game,
    algorithm: str,
    variant: list[Override],
) -> Config:
    """Return the config, without a seed, of one combination in the study.

    A variant's settings override the algorithm's, which override the study's.
    """
    overrides = [
        *file.overrides({"protocol": study.protocol} if study.protocol else {}, ""),
        *file.overrides(study.settings, "settings."),
        *file.overrides(study.algorithm.get(algorithm, {}), f"algorithm.{algorithm}."),
        *variant,
    ]
    for key, _, origin, _ in overrides:
        if key == "seed":
            raise RbiError(f"{origin}: give a study's seeds as `seeds`, at its top.")
    config = new_config(
        algorithm, game, study.preset, with_data(algorithm, game, overrides, allow_import)
    )
    if not game.is_atari:  # Every algorithm supports Atari, whose games are slow to load.
        config.build(probe_spaces(config.game, config.run.env))
    return config

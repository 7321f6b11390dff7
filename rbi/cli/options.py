"""Arguments and options that several commands share."""

import functools
import inspect
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Annotated, Any, NamedTuple

import typer

from rbi.config.overrides import Override, parse_assignment, read_file


class Invocation(NamedTuple):
    """The command line as it was typed, and the settings that its eladsar/rbi flags stand for."""

    arguments: Sequence[str] = ()
    overrides: Sequence[Override] = ()


def option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    """Return a `typer.Option` that leaves it to `help` to describe the default."""
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **more)


Algorithm = Annotated[
    str, typer.Argument(help="A name from `rbi algorithms`, or your own as file.py:Name.")
]
Identifier = Annotated[str, typer.Argument(help="Your name for this series of experiments.")]
Game = Annotated[
    str,
    typer.Argument(
        help="The environment: an Atari game such as qbert, a Gymnasium id such as "
        "CartPole-v1, or your own as module:name or file.py:name."
    ),
]
Run = Annotated[str, typer.Argument(help="A run's path, or a unique part of its name.")]
Checkpoint = Annotated[
    str,
    option(
        help="The weights to use: last, best, or the step of a snapshot. [default: last]",
        metavar="WHICH",
    ),
]
BaseDir = Annotated[
    Path | None,
    option(
        help="The directory that holds the runs. [default: $RBI_BASE_DIR or ~/data/rbi]",
        metavar="DIR",
    ),
]
StoreDir = Annotated[
    Path | None,
    option(
        help="The ramdisk through which a learner and its actors exchange data. [default: "
        "$RBI_STORE_DIR or /dev/shm]",
        metavar="DIR",
    ),
]
RunDir = Annotated[
    Path | None,
    option(
        help="Use the run in DIR, or create it there, instead of in the base directory.",
        metavar="DIR",
    ),
]
Detach = Annotated[
    bool, option("--detach", help="Keep running in the background, even after logout.")
]
Ray = Annotated[
    str | None,
    option(help="Run the actors on this Ray cluster: HOST:PORT or auto.", metavar="ADDRESS"),
]
AllowImport = Annotated[
    bool,
    option(
        "--allow-import", help="Import the code that another user's run, export or data set names."
    ),
]

_KEY_OF_FLAG = {
    "preset": "preset",
    "protocol": "protocol",
    "seed": "seed",
    "steps": "steps",
    "device": "learner.device",
    "actor_device": "actors.device",
    "n_actors": "actors.count",
    "n_players": "actors.num_envs",
    "n_envs": "actors.num_envs",
}
"""The flags that are short for `--set KEY=VALUE`."""


@dataclass(frozen=True, kw_only=True)
class ConfigOptions:
    """The flags that set config keys. Values stay text here, since the config validates them."""

    preset: Annotated[
        str | None,
        option(
            help="The settings to start from: paper or quick. [default: paper with a GPU, "
            "quick without]",
            metavar="NAME",
        ),
    ] = None
    protocol: Annotated[
        str | None,
        option(help="A published Atari protocol: atari100k, machado or noop.", metavar="NAME"),
    ] = None
    config: Annotated[
        list[Path] | None,
        option(
            help="A TOML file of settings, on top of the preset. May be repeated.", metavar="FILE"
        ),
    ] = None
    set: Annotated[
        list[str] | None,
        option(
            help="Set one of the keys that `rbi config` lists. May be repeated.",
            metavar="KEY=VALUE",
        ),
    ] = None
    seed: Annotated[
        str | None, option(help="The seed of all random numbers. [default: random]", metavar="N")
    ] = None
    steps: Annotated[
        str | None,
        option(help="The run's length in agent steps, over all actors and resumes.", metavar="N"),
    ] = None
    device: Annotated[
        str | None,
        option(
            help="The learner's device: cpu, cuda or cuda:N. [default: a GPU if there is one]",
            metavar="NAME",
        ),
    ] = None
    actor_device: Annotated[
        str | None,
        option(help="The device of the actors' networks. [default: cpu]", metavar="NAME"),
    ] = None
    n_actors: Annotated[
        str | None, option(help="The number of actor processes, or auto.", metavar="N")
    ] = None
    n_envs: Annotated[
        str | None, option(help="The number of environments in each actor.", metavar="N")
    ] = None
    n_players: Annotated[str | None, option(help="The former --n-envs.", hidden=True)] = None
    data: Annotated[
        Path | None,
        option(help="A data set or a run, to seed the replay buffer or for gail.", metavar="DIR"),
    ] = None
    wandb: Annotated[bool, option("--wandb", help="Mirror the logs to Weights & Biases.")] = False
    invocation: Invocation

    def overrides(self) -> list[Override]:
        """Return the overrides from weakest to strongest: files, --set, then the other flags."""
        named = [
            parse_assignment(f"{key}={text}")._replace(origin=f"--{name.replace('_', '-')} {text}")
            for name, key in _KEY_OF_FLAG.items()
            if (text := getattr(self, name)) is not None
        ]
        named += [Override("data.path", str(self.data), "--data")] if self.data else []
        named += [Override("log.wandb", True, "--wandb")] if self.wandb else []
        files = [override for path in self.config or () for override in read_file(path)]
        return [*files, *self.invocation.overrides, *map(parse_assignment, self.set or ()), *named]


@dataclass(frozen=True, kw_only=True)
class RunOptions(ConfigOptions):
    """The flags of the commands that start a learner or actors."""

    max_minutes: Annotated[
        float | None,
        option(help="Finish the run once this command has run for N minutes.", metavar="N", min=0),
    ] = None
    serial: Annotated[
        bool,
        option(
            "--serial",
            help="Run everything in one process, so that a seed gives the same result again.",
        ),
    ] = False
    detach: Detach = False
    base_dir: BaseDir = None
    store_dir: StoreDir = None
    allow_import: AllowImport = False


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Turn the fields of a command's `options` dataclass into flags of that command.

    Typer reads flags from a function's signature, and has no way to share a group of them.
    """
    own = dict(inspect.signature(command).parameters)
    group = own.pop("options").annotation
    shared = dict(inspect.signature(group).parameters)
    shared = {name: one for name, one in shared.items() if name not in (*own, "invocation")}
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)

    @functools.wraps(command)
    def with_flat_options(context: typer.Context, **values: Any) -> None:
        options = group(invocation=context.obj, **{name: values.pop(name) for name in shared})
        command(options=options, **values)

    parameters = [*own.values(), *shared.values(), context]
    parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
    with_flat_options.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    with_flat_options.__annotations__ = {one.name: one.annotation for one in parameters}
    return with_flat_options

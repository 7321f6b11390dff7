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
    """The command line as it was typed, and the settings that its old flags stood for."""

    arguments: Sequence[str] = ()
    overrides: Sequence[Override] = ()


def option(*names: str, help: str, metavar: str | None = None, **more: Any) -> Any:
    return typer.Option(*names, help=help, metavar=metavar, show_default=False, **more)


Algorithm = Annotated[str, typer.Argument(help="One of `rbi algorithms`, or file.py:Name.")]
Identifier = Annotated[str, typer.Argument(help="Your name for this line of experiments.")]
Game = Annotated[str, typer.Argument(help="qbert, CartPole-v1, module:name or file.py:name.")]
Run = Annotated[str, typer.Argument(help="A run's path, or a unique part of its name.")]
BaseDir = Annotated[
    Path | None,
    option(help="Where runs lie. [default: $RBI_BASE_DIR or ~/data/rbi]", metavar="DIR"),
]
StoreDir = Annotated[
    Path | None,
    option(help="Where stores lie. [default: $RBI_STORE_DIR or /dev/shm]", metavar="DIR"),
]
RunDir = Annotated[
    Path | None, option(help="Create the run in DIR, or resume the one there.", metavar="DIR")
]
Detach = Annotated[bool, option("--detach", help="Go on in the background, after logout too.")]
Ray = Annotated[
    str | None,
    option(help="Run the actors on this Ray cluster: HOST:PORT or auto.", metavar="ADDRESS"),
]
AllowImport = Annotated[
    bool, option("--allow-import", help="Import the code that a run of someone else's names.")
]

_KEYS = {
    "preset": "preset",
    "seed": "seed",
    "steps": "steps",
    "device": "learner.device",
    "actor_device": "actors.device",
    "n_actors": "actors.count",
    "n_players": "actors.num_envs",
    "n_envs": "actors.num_envs",
}


@dataclass(frozen=True, kw_only=True)
class ConfigOptions:
    preset: Annotated[
        str | None, option(help="paper or quick. [default: paper with a GPU]", metavar="NAME")
    ] = None
    config: Annotated[
        list[Path] | None, option(help="A TOML file of settings. May repeat.", metavar="FILE")
    ] = None
    set: Annotated[
        list[str] | None, option(help="One setting. May repeat.", metavar="KEY=VALUE")
    ] = None
    seed: Annotated[str | None, option(help="[default: random]", metavar="N")] = None
    steps: Annotated[
        str | None, option(help="Agent steps, over all actors and resumes.", metavar="N")
    ] = None
    device: Annotated[str | None, option(help="cpu, cuda or cuda:N.", metavar="NAME")] = None
    actor_device: Annotated[
        str | None, option(help="Where actors' networks run. [default: cpu]", metavar="NAME")
    ] = None
    n_actors: Annotated[str | None, option(help="Actor processes.", metavar="N")] = None
    n_envs: Annotated[str | None, option(help="Environments in each actor.", metavar="N")] = None
    n_players: Annotated[str | None, option(help="The former --n-envs.", hidden=True)] = None
    data: Annotated[Path | None, option(help="The data set, for gail.", metavar="DIR")] = None
    wandb: Annotated[bool, option("--wandb", help="Mirror the logs to Weights & Biases.")] = False
    invocation: Invocation

    def overrides(self) -> list[Override]:
        """From the weakest to the strongest: files, --set, and then options of their own."""
        named = [
            parse_assignment(f"{key}={text}")._replace(origin=f"--{name.replace('_', '-')} {text}")
            for name, key in _KEYS.items()
            if (text := getattr(self, name)) is not None
        ]
        named += [Override("data.path", str(self.data), "--data")] if self.data else []
        named += [Override("log.wandb", True, "--wandb")] if self.wandb else []
        files = [override for path in self.config or () for override in read_file(path)]
        return [*files, *self.invocation.overrides, *map(parse_assignment, self.set or ()), *named]


@dataclass(frozen=True, kw_only=True)
class RunOptions(ConfigOptions):
    max_minutes: Annotated[
        float | None, option(help="Finish after this long, in this launch.", metavar="N", min=0)
    ] = None
    serial: Annotated[bool, option("--serial", help="Run all in one process, repeatably.")] = False
    detach: Detach = False
    base_dir: BaseDir = None
    store_dir: StoreDir = None
    allow_import: AllowImport = False


def with_options(command: Callable[..., None]) -> Callable[..., None]:
    """Offer the fields of the dataclass that a command takes as `options` as its own options."""
    own = dict(inspect.signature(command).parameters)
    group = own.pop("options").annotation
    shared = dict(inspect.signature(group).parameters)
    shared = {name: one for name, one in shared.items() if name not in (*own, "invocation")}
    context = inspect.Parameter("context", inspect.Parameter.KEYWORD_ONLY, annotation=typer.Context)

    @functools.wraps(command)
    def spread(context: typer.Context, **values: Any) -> None:
        options = group(invocation=context.obj, **{name: values.pop(name) for name in shared})
        command(options=options, **values)

    parameters = [*own.values(), *shared.values(), context]
    parameters = [one.replace(kind=inspect.Parameter.KEYWORD_ONLY) for one in parameters]
    spread.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    spread.__annotations__ = {one.name: one.annotation for one in parameters}
    return spread

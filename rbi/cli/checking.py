"""The command that checks an environment before any training."""

from pathlib import Path
from typing import Annotated

from rbi.cli.options import Game, option
from rbi.config.overrides import parse_assignment, read_file


def check_env(
    game: Game,
    episodes: Annotated[
        int, option(help="Episodes of random play. [default: 3]", metavar="N", min=1)
    ] = 3,
    max_steps: Annotated[
        int,
        option(help="Stop an episode after this many steps. [default: 1000]", metavar="N", min=1),
    ] = 1000,
    config: Annotated[
        list[Path] | None, option(help="A TOML file of settings. May repeat.", metavar="FILE")
    ] = None,
    set: Annotated[
        list[str] | None, option(help="An env.* or network.* key. May repeat.", metavar="KEY=VALUE")
    ] = None,
) -> None:
    """Play a few random episodes, and report what rbi will see of an environment."""
    from rbi.tools.check_env import KEYS, check

    # A run's whole config file may be given, of which the rest has no bearing here.
    files = [one for path in config or () for one in read_file(path) if one.key.startswith(KEYS)]
    print(check(game, [*files, *map(parse_assignment, set or ())], episodes, max_steps))

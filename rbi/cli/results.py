"""Commands that work on what runs have left."""

from typing import Annotated

import typer

from rbi.cli.options import BaseDir, Run, StoreDir, option
from rbi.config.overrides import Override, parse_assignment
from rbi.runs.catalogue import Catalogue
from rbi.store.location import remove_dead_stores, stores_root


def evaluate(
    context: typer.Context,
    run: Run,
    episodes: Annotated[int | None, option(help="[default: eval.episodes]", metavar="N")] = None,
    best: Annotated[bool, option("--best", help="The best evaluation's weights.")] = False,
    seed: Annotated[int, option(help="Picks the games.", metavar="N", min=0)] = 0,
    set: Annotated[
        list[str] | None, option(help="Such as env.sticky_actions=0.25.", metavar="KEY=VALUE")
    ] = None,
    base_dir: BaseDir = None,
) -> None:
    """Score a run's last checkpoint, and write eval.json in its directory."""
    found = Catalogue(base_dir).find(run)
    overrides = [*context.obj, *map(parse_assignment, set or ())]
    if episodes is not None:
        overrides.append(Override("eval.episodes", episodes, f"--episodes {episodes}"))
    from rbi.runtime.scoring import score_run

    report, path = score_run(found, "best" if best else "last", seed, overrides)
    for mode, result in report["modes"].items():
        count, capped = len(result["scores"]), sum(result["capped"])
        print(f"{mode}: {result['mean']:,.1f} ± {result['std']:,.1f} over {count} episodes", end="")
        print(f", {capped} of them cut off" if capped else "")
    print(path)


def postprocess(run: Run, base_dir: BaseDir = None) -> None:
    """Turn a run's numpy logs into Parquet dataframes."""
    from rbi.runs.dataframes import write_dataframes

    print(*write_dataframes(Catalogue(base_dir).find(run)), sep="\n")


def clean(store_dir: StoreDir = None) -> None:
    """Remove the stores that dead runs left on the ramdisk. Live ones stay."""
    removed = remove_dead_stores(stores_root(store_dir))
    print(*(f"Removed {path}" for path in removed), f"{len(removed)} dead store(s).", sep="\n")

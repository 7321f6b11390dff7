"""Keep a study's scores in scripts/results, and draw its table and picture from there.

Usage:
    python scripts/result_rows.py save STUDY [--base-dir DIR]
    python scripts/result_rows.py show STUDY [--game GAME ...] [--out PICTURE] [--kind KIND]

`save` adds the study's finished runs, and prints the indexes of those that have no rows yet, for
`rbi sweep --index`. So a study can go on on another machine, without its run directories.
"""

import argparse
from pathlib import Path

import pandas as pd

import rbi
from rbi.analysis.loading import CONFIG, FRAMES_PER_STEP, load_tables
from rbi.analysis.tables import render, table_of
from rbi.errors import RbiError
from rbi.runs.catalogue import Catalogue
from rbi.runtime.system.devices import processor
from rbi.sweep.study import Job, read_study, runs_by_job

RESULTS = Path(__file__).parent / "results"
_RUN = ["game", "algorithm", "variant", "seed"]


def save(study: Path, base_dir: Path | None, file: Path) -> list[int]:
    """Write a row for each evaluation of each finished run, and return the indexes without rows.

    A run in `base_dir` replaces the rows that it had, and all other rows stay.
    """
    jobs, runs = read_study(study), runs_by_job(Catalogue(base_dir))
    rows = _rows_by_run(file)
    for job in jobs:
        if (run := runs.get(job.key)) and run.state == "finished":
            episodes = load_tables([run], "evaluations").rows
            evaluations = episodes.groupby(["step", "mode"], as_index=False, sort=False)
            means = evaluations[["updates", "seconds", "score"]].mean()
            record = run.record()
            labels = dict(zip(_RUN, _key(job), strict=True))
            labels |= {key: record.latest.config[key] for key in ("preset", "protocol")}
            labels |= {FRAMES_PER_STEP: record.frames_per_step, "processor": processor_label()}
            means = means.round({"updates": 0, "seconds": 1, "score": 4}).astype({"updates": int})
            rows[_key(job)] = pd.DataFrame(labels, means.index).join(means)
    if rows:
        file.parent.mkdir(exist_ok=True)
        pd.concat(rows[key] for key in sorted(rows)).to_csv(file, index=False)
    return [index for index, job in enumerate(jobs) if _key(job) not in rows]


def load(file: Path) -> pd.DataFrame:
    """Return the rows as `rbi.plot_runs` and `rbi.summarise_runs` take them."""
    runs = [
        rows.assign(run=str(key), state="finished", steps=rows["step"].max())
        for key, rows in _rows_by_run(file).items()
    ]
    settings = {key: CONFIG + key for key in ("preset", "protocol", "steps")}
    return pd.concat(runs).rename(columns=settings).replace({"variant": {"": None}})


def append(rows: pd.DataFrame, file: Path) -> None:
    """Add rows to a file of results, which may not exist yet."""
    rows.to_csv(file, mode="a", header=not file.exists(), index=False)


def processor_label() -> str:
    """Return the processor's name and widest instructions. Virtual machines often share a name."""
    name, features = processor()
    widest = [one for one in ("avx512_bf16", "avx512f", "avx2") if one in features.split()][:1]
    return " ".join([name, *widest])


def _key(job: Job) -> tuple[str, str, str, int]:
    return job.identity.game, job.identity.algorithm, job.variant, job.seed


def _rows_by_run(file: Path) -> dict[tuple[object, ...], pd.DataFrame]:
    if not file.exists():
        return {}
    rows = pd.read_csv(file, dtype={"variant": str}).fillna({"variant": ""})
    return dict(iter(rows.groupby(_RUN)))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    commands = parser.add_subparsers(dest="command", required=True)
    saving, showing = commands.add_parser("save"), commands.add_parser("show")
    for command in (saving, showing):
        command.add_argument("study", type=Path)
    saving.add_argument("--base-dir", type=Path)
    showing.add_argument("--out", type=Path, help="The picture to write.")
    like_plot = showing.add_argument_group("As for `rbi plot`")
    like_plot.add_argument("--game", nargs="+")
    like_plot.add_argument("--kind", default="scores")
    like_plot.add_argument("--normalise", action="store_true")
    like_plot.add_argument("--against", choices=["published"])
    arguments = parser.parse_args()
    file = RESULTS / f"{arguments.study.stem}.csv"
    if arguments.command == "save":
        try:
            print(*save(arguments.study, arguments.base_dir, file))
        except RbiError as error:
            parser.error(str(error))
        return
    if not file.exists():
        parser.error(f"{file} does not exist. Run the study, and then `save` it.")
    runs, by = load(file), ["algorithm", "variant"]
    if lacking := set(games := arguments.game or runs["game"]) - set(runs["game"]):
        parser.error(f"{file} has no rows of {min(lacking)}.")
    runs = runs[runs["game"].isin(games)]
    how = {name: getattr(arguments, name) for name in ("kind", "normalise", "against")}
    print(render(table_of(rbi.summarise_runs(runs, by, **how)), "markdown"))
    if arguments.out:
        rbi.plot_runs(runs, by, **how).savefig(arguments.out)


if __name__ == "__main__":
    main()

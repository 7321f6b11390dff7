"""The command that runs a study."""

import os
from pathlib import Path
from typing import Annotated

import typer

from rbi.cli.detaching import detach_if_asked, report_ready
from rbi.cli.options import AllowImport, BaseDir, Detach, StoreDir, option
from rbi.errors import ExitCode, RbiError
from rbi.runs.catalogue import Catalogue
from rbi.text import aligned


def sweep(
    context: typer.Context,
    study: Annotated[
        Path, typer.Argument(help="A TOML file that lists environments, algorithms and seeds.")
    ],
    cores: Annotated[
        int | None, option(help="The number of cores to use. [default: all]", metavar="N", min=1)
    ] = None,
    cores_per_run: Annotated[
        int,
        option(help="The cores of each run, if no GPU is used. [default: 2]", metavar="N", min=1),
    ] = 2,
    gpus: Annotated[
        str | None,
        option(
            help="The number of GPUs to use, or a list such as 0,2. [default: all]", metavar="N"
        ),
    ] = None,
    runs_per_gpu: Annotated[
        int, option(help="The number of runs that share a GPU. [default: 1]", metavar="N", min=1)
    ] = 1,
    index: Annotated[
        int | None,
        option(help="Run only the job with this index, as in a Slurm array.", metavar="N", min=0),
    ] = None,
    dry_run: Annotated[bool, option("--dry-run", help="List the jobs, and start none.")] = False,
    serial: Annotated[
        bool,
        option(
            "--serial", help="Run each job in one process, so that it gives the same result again."
        ),
    ] = False,
    in_background: Detach = False,
    base_dir: BaseDir = None,
    store_dir: StoreDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Run a study. A second call skips the finished runs, and resumes the interrupted ones."""
    catalogue = Catalogue(base_dir)
    detach_if_asked(in_background, context.obj, base_dir)
    from rbi.sweep.edits import EditWarnings
    from rbi.sweep.queue import JobSlot, allocate_slots, run_jobs, state_of, warn_of_changes
    from rbi.sweep.study import read_study, runs_by_job

    numbered = list(enumerate(read_study(study, allow_import)))
    if index is not None and index >= len(numbered):
        raise RbiError(
            f"--index {index} is too high: {study} has the jobs 0 to {len(numbered) - 1}."
        )
    numbered = numbered if index is None else numbered[index : index + 1]
    runs = runs_by_job(catalogue)
    states = {number: state_of(job, runs.get(job.key)) for number, job in numbered}
    for _, job in numbered:
        warn_of_changes(job, runs.get(job.key))
    edits = EditWarnings()
    edits.check([job for _, job in numbered], runs)
    open_jobs = [job for number, job in numbered if states[number] != "finished"]
    uses_whole_allocation = index is not None and cores is None and gpus is None
    slots = (
        [JobSlot()]
        if uses_whole_allocation
        else allocate_slots(cores, _gpu_ids(gpus), runs_per_gpu, cores_per_run, len(open_jobs))
    )
    if dry_run:
        rows = [[str(number), str(job), states[number]] for number, job in numbered]
        print(aligned([["Index", "Run", "State"], *rows], left=3))
    print(f"{len(open_jobs)} of {len(numbered)} run(s) to do, {len(slots)} at a time.", flush=True)
    report_ready()
    flags = [f"--store-dir={store_dir}"] if store_dir else []
    flags += ["--allow-import"] if allow_import else []
    flags += ["--serial"] if serial else []
    if not dry_run and not run_jobs(open_jobs, slots, catalogue, flags, edits):
        print("The same command goes on from here.")
        raise typer.Exit(ExitCode.STOPPED)


def _gpu_ids(text: str | None) -> list[str]:
    """Return the GPUs that --gpus chooses, as CUDA_VISIBLE_DEVICES names them."""
    import torch

    count = torch.cuda.device_count()
    visible = os.environ.get("CUDA_VISIBLE_DEVICES", ",".join(map(str, range(count))))
    names = visible.split(",")[:count]
    parts = [part.strip() for part in (text or str(count)).split(",") if part.strip()]
    if parts and all(map(str.isdecimal, parts)):
        is_list = "," in (text or "")
        numbers = list(map(int, parts))
        if is_list and max(numbers) < count:
            return [names[number] for number in numbers]
        if not is_list and numbers[0] <= count:
            return names[: numbers[0]]
    raise RbiError(f"--gpus {text} does not fit the {count} GPU(s) here. Give a count, or 0,2.")

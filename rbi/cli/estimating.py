"""The command that judges a run's policies from logs alone."""

import shlex
from pathlib import Path
from typing import Annotated

from rbi.cli.options import AllowImport, BaseDir, Checkpoint, Run, option
from rbi.config.overrides import parse_assignment
from rbi.runs.catalogue import Catalogue


def estimate(
    run: Run,
    data: Annotated[
        Path | None,
        option(
            help="The data set to judge on. [default: the episodes that an offline run held out]",
            metavar="DIR",
        ),
    ] = None,
    confidence: Annotated[
        float,
        option(
            help="The probability that all the lower bounds hold together. [default: 0.95]",
            metavar="PROBABILITY",
        ),
    ] = 0.95,
    return_range: Annotated[
        tuple[float, float] | None,
        option(
            help="The lowest and the highest return that an episode can have. With it, the bound "
            "is the guaranteed one. [default: a bootstrap]",
            metavar="LOW HIGH",
        ),
    ] = None,
    improvement: Annotated[
        list[str] | None,
        option(
            help="Judge only this improvement step. May be repeated. [default: every step for an "
            "offline run, and otherwise the run's own policy]",
            metavar="NAME",
        ),
    ] = None,
    discount: Annotated[
        float, option(help="The discount of the returns. [default: 1, the score]", metavar="GAMMA")
    ] = 1.0,
    set: Annotated[
        list[str] | None,
        option(
            help="Change a step's setting, such as rbi.c_max=1.2. May be repeated.",
            metavar="KEY=VALUE",
        ),
    ] = None,
    checkpoint: Checkpoint = "last",
    seed: Annotated[
        int, option(help="The seed of the fit and the bootstrap. [default: 0]", metavar="N", min=0)
    ] = 0,
    base_dir: BaseDir = None,
    allow_import: AllowImport = False,
) -> None:
    """Estimate from logs alone whether a run's policies are better, and write estimate.json."""
    found = Catalogue(base_dir).find(run)
    from rbi.analysis.estimating import write_estimate
    from rbi.tools.estimation.judging import Request

    request = Request(
        data=data,
        confidence=confidence,
        return_range=return_range,
        improvement=improvement or (),
        discount=discount,
        overrides=list(map(parse_assignment, set or ())),
        checkpoint=checkpoint,
        seed=seed,
        allow_import=allow_import,
    )
    print(report := write_estimate(found, request))
    if report.probabilities == "cloned":
        print("The probabilities of the logged actions are cloned, so the guarantee is gone.")
    if report.best:
        path = shlex.quote(str(found.path))
        print(f"To export {report.best}, which has the highest bound: rbi export {path} --accepted")
    else:
        print("No policy is accepted.")
    print(report.path_in(found), report.path_in(found).with_suffix(".png"), sep="\n")

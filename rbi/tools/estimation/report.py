"""The result of `rbi estimate`, as it is stored in a run's estimate.json."""

from pathlib import Path
from typing import Any, Literal

from pydantic import BaseModel, ValidationError

from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory
from rbi.text import aligned, as_score
from rbi.tools.estimation.bounds import Verdict


class Report(BaseModel):
    """The verdict on each policy, and how it was reached."""

    improvements: dict[str, Verdict]
    """By improvement step, or for another agent by evaluation mode."""
    best: str | None
    """The accepted one with the highest lower bound."""
    logged_return: float
    episodes: int
    data: str
    data_id: str
    confidence: float
    bound: Literal["bootstrap", "bernstein"]
    return_range: tuple[float, float] | None
    probabilities: Literal["logged", "cloned"]
    guaranteed: bool
    discount: float
    checkpoint: str
    step: int
    seed: int
    settings: dict[str, Any]
    """The `rbi.*` settings of the improvement steps."""

    @staticmethod
    def path_in(run: RunDirectory) -> Path:
        return run.path / "estimate.json"

    @classmethod
    def read(cls, run: RunDirectory) -> "Report":
        try:
            return cls.model_validate_json(cls.path_in(run).read_bytes())
        except (OSError, ValidationError) as error:
            raise RbiError(f"{run.path} has no whole estimate.json. Run `rbi estimate`.") from error

    @property
    def method(self) -> str:
        """The kind of bound, in words."""
        kind = "empirical Bernstein" if self.return_range else "bootstrap"
        together = f", for all {count} together" if (count := len(self.improvements)) > 1 else ""
        return f"{100 * self.confidence:g}% lower bound ({kind}{together})"

    def __str__(self) -> str:
        header = ["Policy", "Accepted", "Gain", "Lower bound", "Importance sampling", "Fitted Q"]
        rows = [[*header, "Effective episodes"]]
        for name, one in self.improvements.items():
            verdict = "yes" if one.accepted else f"no: {one.reason}" if one.reason else "no"
            bound = "unknown" if one.reason else _signed(one.lower_bound)
            others = _signed(one.importance_sampling_gain), _signed(one.fitted_q_gain)
            size = f"{one.effective_sample_size:,.0f}"
            rows.append([name, verdict, _signed(one.gain), bound, *others, size])
        return (
            f"Gains over a mean return of {as_score(self.logged_return)} in {self.episodes:,} "
            f"episodes, with a {self.method}.\n{aligned(rows, left=2)}"
        )


def _signed(value: float) -> str:
    return as_score(value, "+") if abs(value) < 1e9 else f"{value:+.1e}"

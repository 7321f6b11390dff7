"""Record the user's code that a launch runs."""

import logging
from pathlib import Path

from rbi.config.config import Config
from rbi.runs.provenance import repositories_of
from rbi.runs.record import Record
from rbi.runs.trust import agent_code, named_code
from rbi.runs.user_code.collect import as_imported, collect_code, on_disk
from rbi.runs.user_code.modules import Module
from rbi.runs.user_code.record import UserCode

_log = logging.getLogger(__name__)


def code_names(config: Config) -> set[str]:
    """Return the ids and references of the environments and the user's code that a run uses."""
    values = config.values()
    code = [*named_code(config.game, values), *agent_code(config.algorithm, values)]
    return {config.game, config.evaluation_game()[0], *code}


def launch_code(
    config: Config, is_serial: bool, earlier: Record | None = None, from_step: int = 0
) -> tuple[UserCode | None, dict[str, bytes]]:
    """Return a launch's record of the user's code, and the copies that the run still lacks.

    For a resume, `earlier` is the run's record so far, and `from_step` its checkpoint's step.
    """

    def versions_in_use(module: Module) -> list[bytes]:
        imported, (current,) = as_imported(module), on_disk(module)
        if imported == current:
            return [current]
        _log.warning(
            "%s was edited after this process had imported it, so %s. To use the edit throughout, "
            "restart Python.",
            module.path,
            "the run uses the older code" if is_serial else "only the workers use the newer code",
        )
        return [imported] if is_serial else [imported, current]

    collected = collect_code(code_names(config), versions_in_use)
    if collected is None:
        return None, {}
    code, before = collected.code, earlier.latest.code if earlier else None
    folder = f"code/launch-{len(earlier.launches) if earlier else 0}"
    copies = collected.sources
    if before and _checksums(before) == _checksums(code):
        folder, copies = before.copies, {}
    of_launch = {
        # An object has no path, which stands for the working directory.
        "repositories": repositories_of([Path(file.origin) for file in code.files]),
        "copies": folder,
        "from_step": from_step,
        "changed": code.differences(before) if before and before.digest != code.digest else [],
    }
    return code.model_copy(update=of_launch), copies


def _checksums(code: UserCode) -> dict[str, str]:
    return {file.name: file.sha256 for file in code.files}

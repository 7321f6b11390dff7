"""The secret that a thin client has to show."""

import os
import secrets
from pathlib import Path

from rbi.errors import RbiError
from rbi.runs.trust import make_secret, state_folder

_VARIABLE = "RBI_TOKEN"
_SHORTEST, _LONGEST = 16, 1024
_HOW_TO_MAKE = "`openssl rand -hex 16` makes a good one."


def server_token(file: Path | None) -> tuple[str, str]:
    """The token, and where it lies. By default the user has one, which is made on first use."""
    if file is None and _VARIABLE in os.environ:
        token, place = os.environ[_VARIABLE], f"${_VARIABLE}"
    else:
        path = file.expanduser() if file else state_folder() / "token"
        token, place = _read(path, make=file is None), str(path)
    token = token.strip()
    if not (_SHORTEST <= len(token) <= _LONGEST and token.isprintable()):
        raise RbiError(
            f"The token in {place} has to be one line of {_SHORTEST} to {_LONGEST:,} characters. "
            + _HOW_TO_MAKE
        )
    return token, place


def _read(path: Path, make: bool) -> str:
    try:
        if make and not path.exists():
            make_secret(path, f"{secrets.token_hex(16)}\n".encode())
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        why = getattr(error, "strerror", "it is not UTF-8 text")
        raise RbiError(f"The token in {path} can't be read: {why}. {_HOW_TO_MAKE}") from error

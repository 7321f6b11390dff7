"""The access token with which thin clients authenticate to the server."""

import os
import secrets
from pathlib import Path

from rbi.errors import RbiError
from rbi.runs.trust import make_secret, state_folder

_VARIABLE = "RBI_TOKEN"
_MIN_LENGTH, _MAX_LENGTH = 16, 1024
_HOW_TO_MAKE = "`openssl rand -hex 16` makes a good one."


def server_token(file: Path | None) -> tuple[str, str]:
    """Return the token and its location: `file`, else $RBI_TOKEN, else the user's default file.

    The default file is created with a random token on first use.
    """
    if file is None and _VARIABLE in os.environ:
        token, location = os.environ[_VARIABLE], f"${_VARIABLE}"
    else:
        path = file.expanduser() if file else state_folder() / "token"
        token, location = _read(path, create=file is None), str(path)
    token = token.strip()
    if not (_MIN_LENGTH <= len(token) <= _MAX_LENGTH and token.isprintable()):
        raise RbiError(
            f"The token in {location} has to be one line of {_MIN_LENGTH} to {_MAX_LENGTH:,} "
            f"characters. {_HOW_TO_MAKE}"
        )
    return token, location


def _read(path: Path, create: bool) -> str:
    try:
        if create and not path.exists():
            make_secret(path, f"{secrets.token_hex(16)}\n".encode())
        return path.read_text("utf-8-sig")
    except (OSError, UnicodeError) as error:
        reason = getattr(error, "strerror", "it is not UTF-8 text")
        raise RbiError(f"The token in {path} can't be read: {reason}. {_HOW_TO_MAKE}") from error

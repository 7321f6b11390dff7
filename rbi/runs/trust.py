"""Decide whether the code that a stored run, export or data set names may be imported.

It may be if this user made it. Names and owners of files prove nothing, since a copy takes on those
of whoever made the copy. So each launch is signed, with a key that only this user can read.
"""

import hmac
import json
import os
import secrets
from collections.abc import Collection, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from rbi.errors import RbiError
from rbi.runs.directory import RunDirectory
from rbi.store.files import write_whole

_SIGNED = ("seed", "env.kwargs", "env.wrappers", "eval.env", "eval.kwargs")
"""The config keys that every signature covers."""
_KEY_BYTES = 32


def named_code(game_id: str, config: Mapping[str, Any], given: Collection[str] = ()) -> list[str]:
    """Return the `module:name` references that making the config's environments would import.

    `given` lists the keys, or "game", that the user has set on the command line and so trusts.
    """
    by_key = {
        "game": [game_id],
        "env.wrappers": [wrapper["name"] for wrapper in config["env.wrappers"]],
        "eval.env": [config["eval.env"]],
        "eval.opponent": [config.get("eval.opponent", "")],
    }
    names = [name for key, names in by_key.items() if key not in given for name in names]
    return [name for name in dict.fromkeys(names) if ":" in name]


def agent_code(algorithm: str, config: Mapping[str, Any], given: Collection[str] = ()) -> list[str]:
    """Return the references that must be imported even to check a config or to load weights.

    They are a user's algorithm and encoder. `config` need not have been validated yet.
    """
    by_key = {"algorithm": algorithm, "network.encoder": str(config.get("network.encoder"))}
    return [name for key, name in by_key.items() if ":" in name and key not in given]


def require_permission(source: Path, code: Collection[str]) -> None:
    """Raise an RbiError that asks for --allow-import, if the untrusted `source` names `code`."""
    if code:
        raise RbiError(
            f"{source} was not made by you on this machine, and using it would run "
            f"{', '.join(map(repr, code))}. If you trust that code and its arguments in the "
            "config, add --allow-import (in Python, allow_import=True)."
        )


def sign(game_id: str, config: Mapping[str, Any], algorithm: str = "") -> str | None:
    """Return this user's signature of a config, creating the key if there is none.

    Returns None where no key can be stored, as in a read-only home directory.
    """
    with suppress(OSError, RbiError, RuntimeError):
        if not _key_file().exists():
            make_secret(_key_file(), secrets.token_bytes(_KEY_BYTES))
    return _signature(game_id, config, algorithm)


def is_signed(
    game_id: str, config: Mapping[str, Any], signature: object, algorithm: str = ""
) -> bool:
    """Return whether `signature` is this user's signature of the config."""
    expected = _signature(game_id, config, algorithm)
    return expected is not None and hmac.compare_digest(expected.encode(), str(signature).encode())


def require_trusted_agent(
    source: Path,
    algorithm: str,
    game_id: str,
    config: Mapping[str, Any],
    signature: object,
    given: Collection[str] = (),
) -> None:
    """Raise RbiError if the algorithm or encoder is code that this user has not signed."""
    if (code := agent_code(algorithm, config, given)) and not is_signed(
        game_id, config, signature, algorithm
    ):
        require_permission(source, code)


def is_own_run(run: RunDirectory, config: Mapping[str, Any]) -> bool:
    """Return whether this user signed the run's latest launch, whose validated config is given."""
    record = run.record()
    return is_signed(record.game_id, config, record.latest.signature, record.algorithm_id)


def _signature(game_id: str, config: Mapping[str, Any], algorithm: str) -> str | None:
    """Return an HMAC of what determines the imported code, or None if there is no key."""
    covered = [game_id, *map(config.get, _SIGNED)]
    if agent_code(algorithm, config):  # Only then, so that older signatures stay valid.
        covered += [algorithm, config.get("network.encoder"), config.get("network.kwargs")]
    if ":" in str(opponent := config.get("eval.opponent")):
        covered.append(opponent)
    with suppress(OSError, RuntimeError):
        if len(key := _key_file().read_bytes()) == _KEY_BYTES:
            text = json.dumps(covered, sort_keys=True)
            return hmac.new(key, text.encode(), "sha256").hexdigest()
    return None


def _key_file() -> Path:
    return state_folder() / "key"


def state_folder() -> Path:
    """Return the folder for this user's secrets."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rbi"


def make_secret(path: Path, secret: bytes) -> None:
    """Write a file that only this user can read, unless it exists.

    If several commands try at once, the first one's secret stays.
    """
    path.parent.parent.mkdir(parents=True, exist_ok=True)
    path.parent.mkdir(0o700, exist_ok=True)
    path.parent.chmod(0o700)
    draft = path.with_name(f"key-{secrets.token_hex(8)}")
    try:
        write_whole(draft, [secret])
        draft.chmod(0o600)
        with suppress(FileExistsError):
            path.hardlink_to(draft)
    finally:
        draft.unlink(missing_ok=True)

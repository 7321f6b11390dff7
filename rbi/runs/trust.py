"""Whether this user made a stored config, so that the code that it names may be imported.

Names and owners of files prove nothing, since a copy takes on those of whoever made it. So each
launch is signed, with a key that only this user can read.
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
_KEY_BYTES = 32


def named_code(game_id: str, config: Mapping[str, Any], given: Collection[str] = ()) -> list[str]:
    """What a config has imported, apart from the keys, or the "game", that the user has `given`."""
    by_key = {
        "game": [game_id],
        "env.wrappers": [wrapper["name"] for wrapper in config["env.wrappers"]],
        "eval.env": [config["eval.env"]],
    }
    names = [name for key, names in by_key.items() if key not in given for name in names]
    return [name for name in dict.fromkeys(names) if ":" in name]


def agent_code(algorithm: str, config: Mapping[str, Any], given: Collection[str] = ()) -> list[str]:
    """What has to be imported even to check a config, or to load weights. It may be unchecked."""
    by_key = {"algorithm": algorithm, "network.encoder": str(config.get("network.encoder"))}
    return [name for key, name in by_key.items() if ":" in name and key not in given]


def require_permission(source: Path, code: Collection[str]) -> None:
    """For a stranger's run or file."""
    if code:
        raise RbiError(
            f"{source} was not made by you on this machine, and using it would run "
            f"{', '.join(map(repr, code))}. If you trust that code and its arguments in the "
            "config, add --allow-import (in Python, allow_import=True)."
        )


def sign(game_id: str, config: Mapping[str, Any], algorithm: str = "") -> str | None:
    """None where no key can be kept, as with a home directory that is read-only."""
    with suppress(OSError, RbiError, RuntimeError):
        if not _key_file().exists():
            make_secret(_key_file(), secrets.token_bytes(_KEY_BYTES))
    return _signature(game_id, config, algorithm)


def is_signed(
    game_id: str, config: Mapping[str, Any], signature: object, algorithm: str = ""
) -> bool:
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
    if (code := agent_code(algorithm, config, given)) and not is_signed(
        game_id, config, signature, algorithm
    ):
        require_permission(source, code)


def is_own_run(run: RunDirectory, config: Mapping[str, Any]) -> bool:
    """`config` is that of its latest launch, once checked."""
    record = run.record()
    return is_signed(record.game_id, config, record.latest.signature, record.algorithm_id)


def _signature(game_id: str, config: Mapping[str, Any], algorithm: str) -> str | None:
    covered = [game_id, *map(config.get, _SIGNED)]
    if agent_code(algorithm, config):  # Only then, so that older signatures hold.
        covered += [algorithm, config.get("network.encoder"), config.get("network.kwargs")]
    with suppress(OSError, RuntimeError):
        if len(key := _key_file().read_bytes()) == _KEY_BYTES:
            text = json.dumps(covered, sort_keys=True)
            return hmac.new(key, text.encode(), "sha256").hexdigest()
    return None


def _key_file() -> Path:
    return state_folder() / "key"


def state_folder() -> Path:
    """For this user's secrets."""
    return Path(os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state") / "rbi"


def make_secret(path: Path, secret: bytes) -> None:
    """Of several commands that start at once, the first one's stands."""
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

"""Where stores are placed, how they are kept private, and the removal of stale ones."""

import getpass
import os
import shutil
import stat
import tempfile
import zlib
from pathlib import Path

from rbi.errors import RbiError, option
from rbi.store.locks import Lock, is_locked

LEARNER_LOCK = "learner.lock"
"""The name of the file that a learner keeps locked for as long as it lives."""
_RAMDISK = Path("/dev/shm")
_NAME_LENGTH = 48


def stores_root(store_dir: Path | None) -> Path:
    """Return `<store-dir>/<user>/rbi`, the directory that holds this user's stores.

    The store directory is the first of: `store_dir`, $RBI_STORE_DIR, /dev/shm if it is writable,
    and the temporary directory.
    """
    chosen = store_dir or os.environ.get("RBI_STORE_DIR")
    default = _RAMDISK if os.access(_RAMDISK, os.W_OK) else tempfile.gettempdir()
    return Path(chosen or default).expanduser().resolve() / user_name() / "rbi"


def store_path(root: Path, run_path: Path) -> Path:
    """Return the path of a run's store.

    It is the run's name plus a checksum of its path, which separates runs of the same name.
    """
    name = run_path.name if len(os.fsencode(run_path.name)) < 240 else run_path.name[:_NAME_LENGTH]
    return root / f"{name}-{zlib.crc32(bytes(run_path)):08x}"


def user_name() -> str:
    """Return the user's name in a form that can name a directory, or else the user's id."""
    try:
        return getpass.getuser().replace("/", "_")
    except (KeyError, OSError):  # Containers often run as a user who has no name.
        return str(os.getuid())


def lock_root(root: Path, attempts: int = 3) -> Lock:
    """Create the stores' root, private to this user, and lock it.

    While the lock is held, no other process creates or removes a store there.
    """
    try:
        root.parent.parent.mkdir(parents=True, exist_ok=True)
        for directory in (root.parent, root):
            directory.mkdir(0o700, exist_ok=True)
            require_own(directory)
        if root.parent.stat().st_mode & (stat.S_IWOTH | stat.S_ISVTX) == stat.S_IWOTH:
            raise RbiError(
                f"Anyone may write to {root.parent}, so a store in it would not be private. "
                f"Run chmod o-w on it, or choose another place with {option('store_dir')}."
            )
        root.chmod(0o700)
        lock = Lock.acquire(root.parent / ".rbi.lock", patience=30)
    except OSError as error:
        if isinstance(error, FileNotFoundError) and attempts > 1:  # It is being wiped.
            return lock_root(root, attempts - 1)
        raise RbiError(
            f"The store can't be made in {root}: {error.strerror}. Choose another "
            f"{option('store_dir')}."
        ) from error
    if lock is None:
        raise RbiError(
            f"A stuck process has locked {root}. End it, or choose another {option('store_dir')}."
        )
    return lock


def require_own(directory: Path) -> None:
    """Raise an error unless `directory` is a real directory, not a link, that this user owns."""
    status = directory.lstat()
    if not stat.S_ISDIR(status.st_mode) or status.st_uid != os.getuid():
        raise RbiError(
            f"{directory} is a link, or belongs to another user, so a store in it would not be "
            f"private. Remove it, or choose another place with {option('store_dir')}."
        )


def remove_dead_stores(root: Path) -> list[Path]:
    """Remove the stores whose learner has exited, and return their paths.

    Nothing else in the root is touched.
    """
    with lock_root(root):
        locks = sorted(root.glob(f"*/{LEARNER_LOCK}"))
        dead = [lock.parent for lock in locks if not is_locked(lock)]
        for path in dead:
            shutil.rmtree(path, ignore_errors=True)
    return dead

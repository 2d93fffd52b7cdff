"""The store's folder: what is its own, who may read it, and who is using it."""

import errno
import sqlite3
import stat
from pathlib import Path

from openset.data.folders import entries
from openset.errors import OpenSetError
from openset.runtime.messages import log

DATABASE, LOCK, CHOICE = "store.db", "store.lock", "live.json"
REJECTS, MODELS = "rejects", "models"
REJECT_FILES = f"{REJECTS}/{'[0-9a-f]' * 64}"
VERSION_FOLDERS = f"{MODELS}/{'[0-9a-f]' * 12}-{'[0-9a-f]' * 8}"
_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG
_SQLITE_FULL = sqlite3.SQLITE_FULL, sqlite3.SQLITE_IOERR_SHMSIZE, sqlite3.SQLITE_IOERR_WRITE


def claim(folder: Path) -> sqlite3.Connection:
    """Makes the folder, and holds it by SQLite's own lock, which ends with the process."""
    if folder.exists() and not (
        folder.is_dir() and (_is_store(folder) or not any(entries(folder)))
    ):
        raise OpenSetError(f"{folder} is neither a store nor empty; name another --store")
    folder.mkdir(parents=True, exist_ok=True)
    if not (folder / LOCK).exists():
        (folder / LOCK).touch()  # SQLite would not say why it cannot
    (folder / REJECTS).mkdir(exist_ok=True)
    lock = sqlite3.connect(folder / LOCK, timeout=1, check_same_thread=False)
    try:
        lock.execute("PRAGMA journal_mode = OFF")
        lock.execute("BEGIN EXCLUSIVE")
    except sqlite3.Error as error:
        lock.close()
        if error.sqlite_errorcode == sqlite3.SQLITE_BUSY:
            raise OpenSetError(f"another service is using {folder}") from error
        raise
    return lock


def make_store_private(folder: Path) -> None:
    own = [*folder.glob("store.*"), folder / CHOICE, folder / REJECTS, folder / MODELS]
    below = [*(folder / REJECTS).glob("*"), *(folder / MODELS).rglob("*")]
    if not make_private(folder.resolve(), *own, *below):
        log.warning("Other users may be able to read %s: its permissions cannot be set.", folder)


def make_private(*paths: Path) -> bool:
    """Returns False if any path stays open to others, as on a disk without permissions."""
    has_worked = True
    for path in paths:
        try:
            mode = path.lstat().st_mode
            if mode & 0o077 and not stat.S_ISLNK(mode):
                path.chmod(0o700 if stat.S_ISDIR(mode) else 0o600)
        except FileNotFoundError:
            continue
        except OSError:
            has_worked = False
    return has_worked


def is_disk_full(error: BaseException | None) -> bool:
    """Whether the error, or one of its causes, is a full disk."""
    if error is None:
        return False
    if getattr(error, "errno", 0) in _FULL or getattr(error, "sqlite_errorcode", 0) in _SQLITE_FULL:
        return True
    return is_disk_full(error.__cause__ or error.__context__)


def _is_store(folder: Path) -> bool:
    return any(any(folder.glob(own)) for own in (LOCK, DATABASE, REJECT_FILES, VERSION_FOLDERS))

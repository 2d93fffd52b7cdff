"""A copy of the open store, as a tar archive that unpacks to a store."""

import tarfile
import time
from collections.abc import Iterator
from contextlib import suppress

from openset.serving.store.database import Database
from openset.serving.store.folder import CHOICE, DATABASE, REJECT_FILES, VERSION_FOLDERS


def as_tar(database: Database) -> Iterator[bytes]:
    """The lists come before the files that they name, since a start takes in unlisted files."""
    folder = database.folder
    with database.lock:
        lists = {DATABASE: database.content()}
        with suppress(FileNotFoundError):
            lists[CHOICE] = (folder / CHOICE).read_bytes()
    for name, content in lists.items():
        yield from _member(name, content, time.time())
    for path in [*folder.glob(f"{VERSION_FOLDERS}/[!.]*"), *folder.glob(REJECT_FILES)]:
        with suppress(FileNotFoundError):  # it was dropped or deleted meanwhile
            name = path.relative_to(folder).as_posix()
            yield from _member(name, path.read_bytes(), path.stat().st_mtime)
    yield bytes(2 * tarfile.BLOCKSIZE)


def _member(name: str, content: bytes, modified: float) -> Iterator[bytes]:
    header = tarfile.TarInfo(name)
    header.size, header.mode, header.mtime = len(content), 0o600, int(modified)
    yield header.tobuf()
    for start in range(0, len(content), piece := 2**20):
        yield content[start : start + piece]
    yield bytes(-len(content) % tarfile.BLOCKSIZE)

"""The checksum of each result as it was written, which shows whether the user has edited it since.

They are kept beside the cache, so that a result needs no second file in the user's folder.
"""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from openset.runtime.cache import cache_root

RESULT_SUFFIXES = (".csv", ".jsonl", ".json", ".html", ".png")


def checksum_of(path: Path) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def record_checksum(result: Path) -> None:
    """Where that fails, the result counts as edited, and replacing it takes `force`."""
    with suppress(OSError):
        record = _record_of(result)
        record.parent.mkdir(parents=True, exist_ok=True)
        record.write_text(checksum_of(result))


def is_unedited(result: Path) -> bool:
    with suppress(OSError):
        return _record_of(result).read_bytes() == checksum_of(result).encode()
    return False


def _record_of(result: Path) -> Path:
    return cache_root() / "checksums" / hashlib.sha256(os.fsencode(result.resolve())).hexdigest()

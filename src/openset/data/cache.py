"""Embeddings on disk, one small file each.

Entries are renamed into place and carry a checksum, so runs can share the cache without locks and
a damaged entry is only a miss.
"""

import os
import zlib
from pathlib import Path

import numpy as np
from platformdirs import user_cache_path

from openset.data.sample import Array
from openset.errors import OpenSetError
from openset.files import atomic_write
from openset.messages import log

_CHECKSUM_BYTES = 4


def cache_folder() -> Path:
    return Path(os.environ.get("OPENSET_CACHE") or user_cache_path("openset")) / "embeddings"


class EmbeddingCache:
    """`fingerprint` stands for the backbone's weights and the preprocessing."""

    def __init__(self, fingerprint: str) -> None:
        self._folder = cache_folder() / fingerprint
        self._writable = True

    def get(self, digest: int) -> Array | None:
        path = self._path(digest)
        try:
            entry = path.read_bytes()
        except OSError:
            return None
        values = entry[_CHECKSUM_BYTES:]
        if not values or entry[:_CHECKSUM_BYTES] != _checksum(path, values):
            return None
        return np.frombuffer(values, dtype="<f4")

    def put(self, digest: int, embedding: Array) -> None:
        if not self._writable:
            return
        path, values = self._path(digest), embedding.astype("<f4").tobytes()
        try:
            with atomic_write(path, sync=False) as out:
                out.write(_checksum(path, values) + values)
        except OpenSetError as error:
            log.warning("Going on without caching embeddings: %s.", error)
            self._writable = False

    def _path(self, digest: int) -> Path:
        name = digest.to_bytes(8, "big", signed=True).hex()
        return self._folder / name[:2] / name


def _checksum(path: Path, values: bytes) -> bytes:
    return zlib.crc32(path.name.encode() + values).to_bytes(_CHECKSUM_BYTES, "big")

"""A clone without Git LFS holds a few lines of text in place of each large file."""

from openset.errors import OpenSetError

POINTER = b"version https://git-lfs"


def refuse_pointer(file: object, start: bytes) -> None:
    """`start` is the file's content, or its first `len(POINTER)` bytes."""
    if start.startswith(POINTER):
        raise OpenSetError(f"{file} is a Git LFS pointer; run `git lfs pull` to fetch the file")

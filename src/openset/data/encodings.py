"""Decodes bytes into text. `encoding` is what the user named for text that is not Unicode.

It also refuses the few lines of text that a clone without Git LFS holds in place of a large file.
"""

import codecs
from collections.abc import Sequence
from contextlib import suppress
from functools import lru_cache

from openset.errors import OpenSetError
from openset.runtime.messages import listing, log

_WESTERN = "windows-1252"
_EXAMPLES = "cp932 for Japanese, gbk for Chinese, cp949 for Korean"
_SAMPLED_LINES = 2000
_LETTERS_SHOWN = 8
POINTER = b"version https://git-lfs"


def check_encoding(encoding: str) -> None:
    try:
        b"text".decode(encoding, "ignore")
    except (LookupError, ValueError):
        raise OpenSetError(f"there is no encoding {encoding!r}; some are {_EXAMPLES}") from None


def decode_text(content: bytes, encoding: str | None, file: str) -> str:
    is_wide = content.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    if (text := _decoded(content, "utf-16" if is_wide else "utf-8-sig")) is not None:
        return text
    if encoding:
        if (text := _decoded(content, encoding)) is None:
            raise OpenSetError(f"{file} is not in {encoding}; name another --encoding")
        return text

    if b"\0" in content:
        raise OpenSetError(f"{file} holds zero bytes, so it is not UTF-8; save it as CSV UTF-8")

    from chardetng_py import detect

    lines = [line for line in content.splitlines() if not line.isascii()]
    text = _decoded(content, _WESTERN)
    # The guess serves only to refuse a file. On a few short names it is too unsure to decode by.
    guess = detect(b"\n".join(lines[:_SAMPLED_LINES]))
    if text is None or text != _decoded(content, guess):
        raise OpenSetError(
            f"{file} is not UTF-8 or UTF-16, and does not look like Windows-1252. Save it as CSV "
            f"UTF-8, or name DATA's encoding with --encoding: {_EXAMPLES}, cp1251 for Cyrillic, "
            "cp1250 for Central Europe, cp1252 for Western Europe"
        )
    _warn_once(file, listing((c for c in sorted(set(text)) if not c.isascii()), _LETTERS_SHOWN))
    return text


def decode_names(names: Sequence[bytes], encoding: str | None, archive: object) -> list[str]:
    """In an archive, macOS and Linux write UTF-8 without saying so, and Windows a code page."""
    for codec in filter(None, ("utf-8", encoding)):
        with suppress(UnicodeError):
            return [name.decode(codec) for name in names]
    raise OpenSetError(
        f"the names in {archive} are not in {encoding or 'UTF-8'}. Name their encoding with "
        f"--encoding: {_EXAMPLES}, cp866 for Cyrillic, cp852 for Central Europe, cp850 for Western "
        "Europe, cp437 for the US"
    )


def _decoded(content: bytes, encoding: str) -> str | None:
    with suppress(UnicodeError, LookupError):
        if "\0" not in (text := content.decode(encoding)):
            return text
    return None


@lru_cache
def _warn_once(file: str, letters: str) -> None:
    message = "Reading %s as Windows-1252, with %s. If that is garbled, pass --encoding NAME."
    log.warning(message, file, letters)


def refuse_pointer(file: object, start: bytes) -> None:
    """`start` is the file's content, or its first `len(POINTER)` bytes."""
    if start.startswith(POINTER):
        raise OpenSetError(f"{file} is a Git LFS pointer; run `git lfs pull` to fetch the file")

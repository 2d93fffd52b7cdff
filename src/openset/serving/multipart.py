"""The parts of a multipart body, in memory: no image may go to the disk unasked."""

import asyncio
import logging
from dataclasses import dataclass, field

from python_multipart import MultipartParser
from python_multipart.multipart import parse_options_header

from openset.serving.limits import RefusalError, TooLargeError

_PIECE = 2**18
_MAX_PARTS = 1000

# It logs each malformed body, which is the client's to hear of.
logging.getLogger("python_multipart").setLevel(logging.ERROR)


@dataclass
class Part:
    headers: dict[bytes, bytes] = field(default_factory=dict)
    pieces: list[bytes] = field(default_factory=list)

    @property
    def file_name(self) -> str | None:
        name = parse_options_header(self.headers.get(b"content-disposition"))[1].get(b"filename")
        try:
            return None if name is None else name.decode()
        except UnicodeDecodeError:
            return name.decode("latin-1") if name else ""


async def read_parts(content_type: str, body: bytes) -> list[Part]:
    if not (boundary := parse_options_header(content_type)[1].get(b"boundary")):
        raise RefusalError("the multipart body cannot be read: its Content-Type has no boundary")
    parts: list[Part] = []
    name, value, has_ended = bytearray(), bytearray(), False

    def begin_part() -> None:
        if len(parts) == _MAX_PARTS:
            raise TooLargeError(f"a request holds at most {_MAX_PARTS:,} parts")
        parts.append(Part())

    def end_header() -> None:
        parts[-1].headers[bytes(name).lower()] = bytes(value)
        name.clear()
        value.clear()

    def end() -> None:
        nonlocal has_ended
        has_ended = True

    try:
        parser = MultipartParser(
            boundary,
            {
                "on_part_begin": begin_part,
                "on_header_field": lambda data, start, stop: name.extend(data[start:stop]),
                "on_header_value": lambda data, start, stop: value.extend(data[start:stop]),
                "on_header_end": end_header,
                "on_part_data": lambda data, start, stop: parts[-1].pieces.append(data[start:stop]),
                "on_end": end,
            },
        )
        for start in range(0, len(body), _PIECE):
            parser.write(body[start : start + _PIECE])
            await asyncio.sleep(0)  # other requests get their turn
    except ValueError as error:
        raise RefusalError(f"the multipart body cannot be read: {error}") from None
    if not has_ended:
        raise RefusalError("the multipart body is cut short: it lacks its closing boundary")
    return parts

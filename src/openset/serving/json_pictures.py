"""Pictures that come as base64 in a JSON body."""

import base64
import json
from typing import Any

from openset.serving import limits
from openset.serving.limits import RefusalError, TooLargeError

_USAGE = (
    'in JSON, send an image in base64 as {"image": "BASE64", "name": "a.jpg"}, and several as a '
    "list of those. The name is optional"
)
_MAX_MARKS = 10_000
_PLAIN = str.maketrans("-_", "+/", " \t\r\n=")


def pictures_in_json(body: bytes) -> list[tuple[str | int, bytes, Any]]:
    """Each picture's name or place, its bytes, and its boxes or None."""
    # Millions of tiny values would take far more memory and time than their bytes suggest.
    if sum(map(body.count, (b",", b"[", b"{"))) > _MAX_MARKS:
        raise TooLargeError(f"the JSON has over {_MAX_MARKS:,} values; {_USAGE}")
    try:
        given = json.loads(body)
    except (ValueError, RecursionError):
        raise RefusalError(f"the body is not valid JSON; {_USAGE}") from None
    if isinstance(given, dict) and {"images", "boxes"} <= given.keys():
        raise RefusalError("in JSON, `boxes` stands beside the `image` that they lie in")
    given = given.get("images", given) if isinstance(given, dict) else given
    entries = given if isinstance(given, list) else [given]
    if len(entries) > limits.MAX_FILES:
        raise TooLargeError(f"a request holds at most {limits.MAX_FILES} images")
    if not entries:
        raise RefusalError(_USAGE)
    return [_picture(place, entry) for place, entry in enumerate(entries)]


def _picture(place: int, entry: Any) -> tuple[str | int, bytes, Any]:
    fields = entry if isinstance(entry, dict) else {"image": entry}
    text, name = fields.get("image"), fields.get("name", place)
    if not (isinstance(text, str) and isinstance(name, str | int)):
        raise RefusalError(_USAGE)
    plain = (text.partition(",")[2] if text.startswith("data:") else text).translate(_PLAIN)
    try:
        content = base64.b64decode(plain + "=" * (-len(plain) % 4), validate=True)
    except ValueError:
        raise RefusalError(
            f"image {place} is not valid base64. The service opens no path or address"
        ) from None
    return name, content, fields.get("boxes")

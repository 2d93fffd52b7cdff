"""What the OpenAPI description cannot read off the routes: bodies, refusals and tokens."""

from typing import Any

from fastapi import FastAPI
from pydantic import BaseModel

ANY_REQUEST = 401, 403
WITH_INPUTS = 400, 408, 413, 415, 429
_MEANINGS = {
    400: "The body or a parameter cannot be used",
    401: "The token is missing or wrong",
    403: "The token can only predict, or the Host or Origin header is foreign",
    408: "The body came too slowly",
    409: "The service keeps no inputs",
    413: "Too many bytes, files, rows or pixels",
    415: "The Content-Encoding is not gzip",
    422: "A parameter is malformed",
    429: "Too many inputs or bytes are waiting",
    507: "The store has no room, or cannot be written",
}
_BINARY = {"type": "string", "format": "binary"}
_BOX = {
    "description": "Left, top, right and bottom, in pixels of the upright picture",
    "type": "array",
    "items": {"type": "number"},
    "minItems": 4,
    "maxItems": 4,
}
_BOXES_TEXT = {"type": "string", "description": "A JSON list of boxes, or a list for each file"}
BOXES_PARAMETER = {"name": "boxes", "in": "query", "required": False, "schema": _BOXES_TEXT}
_PICTURE = {
    "type": "object",
    "required": ["image"],
    "properties": {
        "image": {"type": "string", "contentEncoding": "base64"},
        "name": {"type": "string"},
        "boxes": {"type": "array", "items": _BOX},
    },
}
Responses = dict[int | str, dict[str, Any]]


class Refusal(BaseModel):
    detail: str


def refusals(*statuses: int) -> Responses:
    return {status: {"description": _MEANINGS[status], "model": Refusal} for status in statuses}


def a_file(*statuses: int) -> Responses:
    content = {"application/octet-stream": {"schema": _BINARY}}
    return {200: {"content": content}, **refusals(*ANY_REQUEST, *statuses)}


def request_body(*, has_pixels: bool) -> dict[str, Any]:
    one = _PICTURE if has_pixels else {"type": "object"}
    schemas: dict[str, Any] = {"application/json": {"oneOf": [one, _list_of(one)]}}
    if has_pixels:
        files = {"type": "object", "properties": {"files": _list_of(_BINARY), "boxes": _BOXES_TEXT}}
        schemas |= {"application/octet-stream": _BINARY, "multipart/form-data": files}
    content = {kind: {"schema": schema} for kind, schema in schemas.items()}
    return {"required": True, "description": "It may be in gzip.", "content": content}


def declare_authentication(app: FastAPI, *, needs_token: bool) -> None:
    """The guard checks the token before FastAPI sees a request, so FastAPI must be told."""
    describe = app.openapi

    def described() -> dict[str, Any]:
        whole = describe()
        whole["components"]["securitySchemes"] = {
            "token": {"type": "http", "scheme": "bearer"},
            "password": {
                "type": "http",
                "scheme": "basic",
                "description": "Any name, and the token",
            },
        }
        whole["security"] = [{"token": []}, {"password": []}, *([] if needs_token else [{}])]
        return whole

    app.openapi = described  # type: ignore[method-assign]


def _list_of(schema: dict[str, Any]) -> dict[str, Any]:
    return {"type": "array", "items": schema}

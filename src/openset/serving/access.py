"""Who may ask the service, and under which addresses."""

import base64
import ipaddress
import secrets
from collections.abc import Mapping
from contextlib import suppress
from dataclasses import dataclass
from functools import lru_cache
from typing import Self
from urllib.parse import unquote, urlsplit

from openset.errors import OpenSetError

Refusal = tuple[int, str]
_PORTS = {"http": 80, "https": 443}
_BEHIND_A_PROXY = "behind a proxy, start it with --public-url and the address that browsers use"


@dataclass(frozen=True)
class PublicUrl:
    """The address under which a proxy offers the service."""

    host: str
    origin: str  # as a browser sends it
    prefix: str  # a path with no slash at its end

    @classmethod
    def of(cls, url: str) -> Self:
        with suppress(ValueError, KeyError):
            parts = urlsplit(url.strip())
            host, usual = (parts.hostname or "").encode("idna").decode(), _PORTS[parts.scheme]
            port = "" if parts.port in (None, usual) else f":{parts.port}"
            if host and not (parts.query or parts.fragment or parts.username):
                origin = f"{parts.scheme}://{f'[{host}]' if ':' in host else host}{port}"
                return cls(host, origin, unquote(parts.path).rstrip("/"))
        raise OpenSetError(
            f"--public-url takes an address such as https://example.org/openset; not {url!r}"
        )


@dataclass(frozen=True)
class Access:
    token: str | None
    is_local: bool  # whether it listens on loopback
    public: PublicUrl | None = None
    predict_token: str | None = None

    def check_address(self, headers: Mapping[str, str]) -> Refusal | None:
        host, origin = headers.get("host", "").lower(), headers.get("origin", "").lower()
        name, public = _host_name(host), self.public
        # A web page can point its own name at this machine, but cannot make the browser hide that.
        if self.is_local and not (is_loopback(name) or (public and name == public.host)):
            return 403, f"this service does not answer to that host name; {_BEHIND_A_PROXY}"
        is_own = origin.partition("://")[2] == host or (public and origin == public.origin)
        if "origin" in headers and not is_own:
            return 403, f"this service answers no other web page; {_BEHIND_A_PROXY}"
        return None

    def check_token(self, headers: Mapping[str, str], path: str) -> Refusal | None:
        given = _credential(headers)
        if not self.token or secrets.compare_digest(given, self.token.encode()):
            return None
        if self.predict_token and secrets.compare_digest(given, self.predict_token.encode()):
            return None if path == "/predict" else (403, "this token can only predict")
        return 401, "give the token: as `Authorization: Bearer TOKEN`, or as the password"


@lru_cache(maxsize=16)
def is_loopback(host: str) -> bool:
    with suppress(ValueError):
        return ipaddress.ip_address(host).is_loopback
    return host.lower() == "localhost"


@lru_cache(maxsize=16)
def _host_name(host: str) -> str:
    with suppress(ValueError):
        return urlsplit(f"//{host}").hostname or ""
    return ""


def _credential(headers: Mapping[str, str]) -> bytes:
    scheme, _, value = headers.get("authorization", "").partition(" ")
    if scheme.lower() == "basic":
        with suppress(ValueError):
            return base64.b64decode(value).partition(b":")[2]
    return value.strip().encode("latin-1") if scheme.lower() == "bearer" else b""

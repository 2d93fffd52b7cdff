"""The service's limits, and its refusals. docs/service.md states each."""

from openset.errors import OpenSetError

MAX_BODY = 64 * 10**6
MAX_BODIES = 256 * 10**6  # of all requests that are in progress
BODY_SECONDS = 120
MAX_FILES = 64
MAX_JSON = 4 * 10**6
MAX_ROWS = 1000
MAX_QUEUED_IMAGES = 512
MAX_QUEUED_ROWS = 10_000
MAX_UNREVIEWED = 20_000
MAX_NAME = 100
STORE_MEGABYTES = 2000


class RefusalError(OpenSetError):
    status = 400


class ConflictError(RefusalError):
    """What the request rests on has changed since the page showed it."""

    status = 409


class TooLargeError(RefusalError):
    status = 413


class BusyError(RefusalError):
    status = 429

"""The service's limits, and its refusals. docs/service.md states each."""

from openset.errors import OpenSetError

MAX_BODY = 64 * 10**6
MAX_BODIES = 256 * 10**6  # of all requests that are in progress
BODY_SECONDS = 120
IDLE_SECONDS = 15  # for the head of a request, and for a silence within a body or an answer
MAX_CONNECTIONS = 1000
MAX_FILES = 64
MAX_BOXES = 300
MAX_JSON = 4 * 10**6
MAX_ROWS = 1000
MAX_QUEUED_IMAGES = 512
MAX_QUEUED_ROWS = 10_000
MAX_UNREVIEWED = 20_000
MAX_KEPT_BYTES = 10**6  # of a file that is kept as it came
MAX_KEPT_PIXELS = 10**6  # of the copy that is kept of any other
MAX_NAME = 100
MAX_CHECKS = 5000  # a day
CHECK_DAYS = 14  # for which an unanswered one is kept
STORE_MEGABYTES = 2000
CLUSTER_SIZE = 20  # from which the webhook hears of it


class RefusalError(OpenSetError):
    status = 400


class ConflictError(RefusalError):
    """The state that the request refers to has changed since the page showed it."""

    status = 409


class TooLargeError(RefusalError):
    status = 413


class NoRoomError(RefusalError):
    status = 507


class BusyError(RefusalError):
    status = 429

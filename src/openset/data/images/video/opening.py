"""Opens a video file, a camera or a stream. A file never makes FFmpeg open anything else."""

import re
import sys
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from importlib.util import find_spec
from pathlib import Path
from threading import Event
from typing import Any

from openset.data.archives import File, Member
from openset.data.images.reading import content_of
from openset.errors import OpenSetError, UnreadableInputError

SUFFIXES = (
    ".mp4",
    ".m4v",
    ".mov",
    ".3gp",
    ".mkv",
    ".webm",
    ".avi",
    ".wmv",
    ".flv",
    ".ogv",
    ".mpg",
    ".mpeg",
    ".ts",
    ".mts",
    ".m2ts",
    ".h264",
    ".h265",
    ".mjpeg",
)
# Without playlists and scripts, which name other files and addresses.
_CONTAINERS = "mov,matroska,avi,asf,flv,ogg,mpeg,mpegts,mpegvideo,h264,hevc,mjpeg,jpeg_pipe"
_PROTOCOLS = "rtsp,rtsps,rtmp,rtmps,rtp,srt,udp,tcp,http,https"
_LIVE = re.compile(rf"({_PROTOCOLS.replace(',', '|')})://.+|camera:.+|/dev/video\d+", re.IGNORECASE)
_CAMERAS = {"darwin": ("avfoundation", "{}"), "win32": ("dshow", "video={}")}
_SILENCE = 10  # seconds, after which a live source counts as lost


@dataclass(frozen=True, repr=False)
class Stream:
    """A camera or a stream as an input of `predict`. A plain string is never opened as an address.

    Args:
        address: Such as "rtsp://host/path" or "camera:0". On Windows, a camera goes by its name.

    Example:
        >>> for prediction in model.stream(openset.Stream("camera:0"), fps=2):
        ...     print(prediction.time, prediction.label)
    """

    address: str
    stopped: Event = field(default_factory=Event, init=False, compare=False)

    def __post_init__(self) -> None:
        if not is_live(self.address):
            raise OpenSetError(
                "a stream is camera:NUMBER, or an address that begins with one of "
                + ", ".join(f"{name}://" for name in _PROTOCOLS.split(","))
            )

    def stop(self) -> None:
        """Ends the predictions after the frames in hand. Any thread may call it."""
        self.stopped.set()

    def __repr__(self) -> str:
        """Without the password or the query, which may hold a key."""
        if "://" not in self.address:
            return self.address
        scheme, _, rest = self.address.partition("://")
        return f"{scheme}://{re.split('[?#]', rest.rpartition('@')[2])[0]}"


def is_live(given: object) -> bool:
    return isinstance(given, str) and _LIVE.fullmatch(given) is not None


def is_video(source: Any) -> bool:
    if isinstance(source, str | Path | Member):
        return str(source).lower().endswith(SUFFIXES)
    return isinstance(source, Stream)


def pyav() -> Any:
    if not find_spec("av"):
        raise UnreadableInputError('video needs PyAV; run pip install ".[video]"')
    import av

    return av


@contextmanager
def open_video(source: File | str | Stream) -> Iterator[Any]:
    """Gives the container. Any failure with this input becomes an `UnreadableInputError`."""
    av = pyav()
    errors = av.FFmpegError, OSError  # a video that is still open at exit outlives the module
    try:
        with ExitStack() as stack:
            if isinstance(source, Stream):
                container = _open_live(source.address)
            else:
                options = {"format_whitelist": _CONTAINERS, "protocol_whitelist": "none"}
                content = stack.enter_context(content_of(source))
                container = _open(content, container_options=options)
            stack.enter_context(container)
            if container.streams.best("video") is None:
                raise UnreadableInputError("it holds no video")
            yield container
    except errors as error:
        # FFmpeg's own text would repeat the address, with its password.
        cause = error.strerror or type(error).__name__
        if isinstance(source, Stream):
            is_silent = isinstance(error, av.ExitError)
            raise UnreadableInputError(
                f"no picture for {_SILENCE} s" if is_silent else cause
            ) from None
        raise UnreadableInputError(f"the video is damaged or unfinished: {cause}") from None


def _open(source: Any, **options: Any) -> Any:
    if (av := pyav()).__version__.startswith("18."):  # it refuses a title that is not in UTF-8
        options["metadata_errors"] = "replace"
    return av.open(source, **options)


def _open_live(address: str) -> Any:
    if "://" in address:
        options = {
            "protocol_whitelist": f"{_PROTOCOLS},tls,crypto,httpproxy",
            "rtsp_flags": "prefer_tcp",
        }
        return _open(address, container_options=options, timeout=_SILENCE)
    kind, pattern = _CAMERAS.get(sys.platform, ("v4l2", "/dev/video{}"))
    number = address.partition(":")[2]
    options = {"framerate": "30"} if kind == "avfoundation" else {}  # it has no default that works
    return _open(
        pattern.format(number) if number else address,
        format=kind,
        container_options=options,
        timeout=_SILENCE,
    )

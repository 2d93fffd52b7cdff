"""`serve`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from openset.errors import OpenSetError
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.serving.chore import apart
from openset.serving.limits import STORE_MEGABYTES
from openset.serving.listening import Listener

if TYPE_CHECKING:
    from openset.serving.service import Service


def serve(
    model: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: StrPath | None = None,
    store_mb: float = STORE_MEGABYTES,
    keep_images: bool = True,
    token: str | None = None,
    names: StrPath | Sequence[str] | None = None,
    device: str = "auto",
) -> None:
    """Answer predictions over HTTP and serve the review page, until Ctrl-C or SIGTERM.

    `model` is a model file or an export. The `store` is by default the folder MODEL-store.
    """
    with closing(Listener(host, port, token)) as listener:
        from openset.serving.app import make_app

        folder = store or beside(model, "store")
        with closing(apart(start, model, folder, store_mb, keep_images, names, device)) as service:
            app = make_app(service, token=listener.token, local=listener.is_local)
            listener.open()
            log.info("Serving on %s with the store %s. Ctrl-C stops it.", listener.url, folder)
            listener.run(app)


def beside(model: StrPath, suffix: str) -> Path:
    return Path(model).with_name(f"{Path(model).stem}-{suffix}")


def start(
    model: StrPath,
    store: StrPath,
    megabytes: float,
    keep_images: bool,
    names: StrPath | Sequence[str] | None,
    device: str,
) -> "Service":
    from openset.loading import load_recorded
    from openset.serving.service import Service

    if not 0 < megabytes < 1e12:
        raise OpenSetError("the store's size is a number of megabytes above 0")
    loaded = load_recorded(model, device)
    loaded.report_device()
    return Service(
        loaded,
        Path(store),
        megabytes=megabytes,
        keep_images=keep_images,
        names=names,
        device=device,
    )

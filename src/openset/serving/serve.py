"""`serve`."""

import json
import sqlite3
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
    public_url: str | None = None,
    names: StrPath | Sequence[str] | None = None,
    device: str = "auto",
) -> None:
    """Answer predictions over HTTP and serve the review page, until Ctrl-C or SIGTERM.

    `model` is a model file or an export. The `store` is by default the folder MODEL-store.
    `public_url` is the address under which a proxy offers the service, with any path.
    """
    with closing(Listener(host, port, token, public_url)) as listener:
        from openset.serving.app import make_app

        folder = store or beside(model, "store")
        with closing(apart(start, model, folder, store_mb, keep_images, names, device)) as service:
            app = make_app(service, listener.access)
            listener.open()
            log.info("Serving on %s with the store %s. Ctrl-C stops it.", listener.url, folder)
            listener.run(app)


def beside(model: StrPath, suffix: str) -> Path:
    return Path(model).with_name(f"{Path(model).stem}-{suffix}")


def start(
    model: StrPath,
    store: StrPath,
    megabytes: float | None,
    keep_images: bool,
    names: StrPath | Sequence[str] | None,
    device: str,
    *,
    for_review: bool = False,
) -> "Service":
    from openset.loading import load_recorded
    from openset.serving.service import Service
    from openset.serving.store.database import Database, explained
    from openset.serving.store.folder import is_disk_full

    if megabytes is not None and not 0 < megabytes < 1e12:
        raise OpenSetError("the store's size is a number of megabytes above 0")
    loaded = load_recorded(model, device)
    loaded.report_device()

    def open_store(*, in_memory: bool) -> Service:
        try:
            return Service(
                loaded,
                Database(Path(store), in_memory=in_memory),
                megabytes=megabytes,
                keep_images=keep_images,
                names=names,
                device=device,
                for_review=for_review,
            )
        except (OSError, sqlite3.Error, json.JSONDecodeError) as error:
            raise explained(error, Path(store)) from error

    try:
        return open_store(in_memory=False)
    except OpenSetError as error:
        if for_review or not is_disk_full(error):
            raise
    log.warning(
        "The disk of %s is full. The service predicts, but keeps no reject and saves no decision "
        "until you make room and start it again.",
        store,
    )
    return open_store(in_memory=True)

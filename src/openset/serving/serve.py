"""`serve`, and opening the service for it and for `review`."""

from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING

from openset.errors import OpenSetError
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.serving.background import run_in_new_thread
from openset.serving.limits import STORE_MEGABYTES
from openset.serving.listener import Listener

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

    Args:
        model: A model file (`.ckpt`), or an export (`.onnx`), which predicts but cannot learn.
        host: The address to listen on. Any address but loopback needs a token.
        port: The port to listen on. With 0, the service takes a free port and logs it.
        store: The folder for rejects, decisions and versions. By default it is `MODEL-store`,
            beside the model.
        store_mb: The most megabytes of rejects to keep.
        keep_images: If False, nothing of a new reject is kept. Counts and drift still work.
        token: The secret that clients must send. By default it is the variable `OPENSET_TOKEN`.
        public_url: The address under which a proxy offers the service, with any path.
        names: Candidate class names, or a file of them, from which the page suggests a name for
            each cluster. This needs a model on `siglip2`.
        device: `auto`, `cpu`, `cuda` or `mps`.

    Returns:
        None, once the service has stopped and the store is closed.

    Raises:
        OpenSetError: If the model, the address or the store cannot be used.

    Example:
        >>> openset.serve("checkpoints/photos.ckpt", port=8080, store="photos-store")
    """
    with closing(Listener(host, port, token, public_url)) as listener:
        from openset.serving.app import make_app

        folder = store or path_beside(model, "store")
        arguments = model, folder, store_mb, keep_images, names, device
        with closing(run_in_new_thread(open_service, *arguments)) as service:
            app = make_app(service, listener.access)
            listener.open()
            log.info("Serving on %s with the store %s. Ctrl-C stops it.", listener.url, folder)
            listener.run(app)


def path_beside(model: StrPath, suffix: str) -> Path:
    return Path(model).with_name(f"{Path(model).stem}-{suffix}")


def open_service(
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
    from openset.serving.store.database import explaining_failure
    from openset.serving.store.folder import is_disk_full
    from openset.serving.store.store import Store

    if megabytes is not None and not 0 < megabytes < 1e12:
        raise OpenSetError("the store's size is a number of megabytes above 0")
    loaded = load_recorded(model, device)
    loaded.report_device()

    def open_store(*, in_memory: bool) -> Service:
        folder, noun = Path(store), loaded.modality.noun
        with explaining_failure(folder):
            return Service(
                loaded,
                Store(folder, noun, megabytes, whole=for_review, in_memory=in_memory),
                keep_images=keep_images,
                names=names,
                device=device,
                for_review=for_review,
            )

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

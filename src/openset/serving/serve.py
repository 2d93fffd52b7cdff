"""`serve`. It imports torch only once the address has passed."""

import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from openset.errors import OpenSetError
from openset.runtime.files import StrPath
from openset.runtime.messages import log
from openset.serving.background import run_in_new_thread
from openset.serving.limits import CLUSTER_SIZE, MAX_CHECKS, STORE_MEGABYTES
from openset.serving.listener import Listener
from openset.serving.webhook import check_webhook


def serve(
    model: StrPath,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: StrPath | None = None,
    store_mb: float = STORE_MEGABYTES,
    keep_images: bool = True,
    token: str | None = None,
    predict_token: str | None = None,
    public_url: str | None = None,
    names: StrPath | Sequence[str] | None = None,
    spot_check: int | None = None,
    webhook: str | None = None,
    webhook_cluster_size: int = CLUSTER_SIZE,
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
        predict_token: A second secret, which opens only `/predict`. By default it is the variable
            `OPENSET_PREDICT_TOKEN`.
        public_url: The address under which a proxy offers the service, with any path.
        names: Candidate class names, or a file of them, from which the page suggests a name for
            each cluster. This needs a model on `siglip2`.
        spot_check: How many answered inputs a day to keep for checking. By default the page's
            switch decides, which is off at first.
        webhook: An address to post to when drift begins or ends, a new cluster has
            `webhook_cluster_size` rejects, or a version goes live. By default it is the variable
            `OPENSET_WEBHOOK`.
        device: `auto`, `cpu`, `cuda` or `mps`.

    Returns:
        None, once the service has stopped and the store is closed.

    Raises:
        OpenSetError: If the model, the address or the store cannot be used.

    Example:
        >>> openset.serve("checkpoints/photos.ckpt", port=8080, store="photos-store")
    """
    check_spot_check(spot_check)
    if spot_check and not keep_images:
        raise OpenSetError("spot checks keep inputs, so they cannot go with --no-images")
    if webhook := webhook or os.environ.get("OPENSET_WEBHOOK"):
        check_webhook(webhook)
    if webhook_cluster_size < 2:
        raise OpenSetError("a cluster has at least two rejects")
    options = {"spot_check": spot_check, "webhook": webhook, "cluster_size": webhook_cluster_size}
    predict_token = predict_token or os.environ.get("OPENSET_PREDICT_TOKEN")
    with closing(Listener(host, port, token, public_url, predict_token)) as listener:
        from openset.serving.app import make_app
        from openset.serving.service import open_service

        folder = Path(store or path_beside(model, "store"))
        arguments = model, folder, store_mb, keep_images, names, device
        with closing(run_in_new_thread(open_service, *arguments, **options)) as service:
            app = make_app(service, listener.access)
            listener.open()
            log.info("Serving on %s with the store %s. Ctrl-C stops it.", listener.url, folder)
            listener.run(app)


def check_spot_check(count: int | None) -> None:
    if not 0 <= (count or 0) <= MAX_CHECKS:
        raise OpenSetError(f"--spot-check takes a number from 0 to {MAX_CHECKS:,}")


def path_beside(model: StrPath, suffix: str) -> Path:
    return Path(model).with_name(f"{Path(model).stem}-{suffix}")

"""The commands that start the service: `serve` and `review`."""

from pathlib import Path
from typing import Annotated, Any

import typer

import openset
from openset.cli import options as o
from openset.serving.limits import CLUSTER_SIZE, STORE_MEGABYTES

Host = Annotated[str, typer.Option(help="Any address but loopback needs a token.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
Size = Annotated[float, typer.Option(help="The most megabytes of rejects to keep.")]


@o.with_flags("token", "predict_token", "public_url", "names", "device")
def serve(
    model: o.Model,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    store: Annotated[Path | None, o.flag("Its folder. Default: MODEL-store.", "DIR")] = None,
    store_mb: Size = STORE_MEGABYTES,
    no_images: Annotated[bool, typer.Option("--no-images", help="Keep no reject.")] = False,
    spot_check: Annotated[
        int | None, o.flag("Keep this many answered inputs a day, to check on the page.", "N")
    ] = None,
    webhook: Annotated[
        str | None, o.flag("Post events to it. Default: OPENSET_WEBHOOK.", "URL")
    ] = None,
    webhook_cluster_size: Annotated[
        int, typer.Option(help="The size at which a new cluster is an event.", metavar="N")
    ] = CLUSTER_SIZE,
    **flags: Any,
) -> None:
    """Predict over HTTP, and review and learn the rejects in a browser."""
    flags |= {"host": host, "port": port, "store": store, "store_mb": store_mb}
    flags |= {
        "spot_check": spot_check,
        "webhook": webhook,
        "webhook_cluster_size": webhook_cluster_size,
    }
    openset.serve(model, keep_images=not no_images, **flags)


@o.with_flags("names", "token", "public_url", "device")
def review(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path | None, o.output_flag("Default: MODEL-reviewed.ckpt.")] = None,
    store: Annotated[Path | None, o.flag("Its folder. Default: MODEL-review.", "DIR")] = None,
    store_mb: Annotated[float | None, o.flag("The most megabytes to keep. Default: all.")] = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    spot_check: Annotated[int, o.flag("Also check this many of the answers.", "N")] = 0,
    force: o.Force = False,
    **flags: Any,
) -> None:
    """Name what the model rejects of some inputs in a browser, and get a new model."""
    flags |= {"host": host, "port": port, "store": store, "store_mb": store_mb}
    openset.review(model, inputs, output, spot_check=spot_check, force=force, **flags)

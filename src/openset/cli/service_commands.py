"""The commands that start the service: `serve` and `review`."""

from pathlib import Path
from typing import Annotated

import typer

import openset
from openset.cli import options as o
from openset.runtime.allocator import share_one_heap
from openset.serving.limits import STORE_MEGABYTES

Host = Annotated[str, typer.Option(help="Any address but loopback needs a token.")]
Port = Annotated[int, typer.Option(min=0, max=65535, help="0 takes a free one.")]
Size = Annotated[float, typer.Option(help="The most megabytes of rejects to keep.")]
PublicUrl = Annotated[str | None, o.flag("Its address behind a proxy, with any path.", "URL")]
Token = Annotated[str | None, o.flag("Default: OPENSET_TOKEN, which other users cannot see.")]


def serve(
    model: o.Model,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    store: Annotated[Path | None, o.flag("Its folder. Default: MODEL-store.", "DIR")] = None,
    store_mb: Size = STORE_MEGABYTES,
    no_images: Annotated[bool, typer.Option("--no-images", help="Keep no reject.")] = False,
    token: Token = None,
    public_url: PublicUrl = None,
    names: o.Names = None,
    device: o.Device = None,
) -> None:
    """Predict over HTTP, and review and learn the rejects in a browser."""
    share_one_heap()
    flags = o.given(store=store, token=token, public_url=public_url, names=names, device=device)
    openset.serve(
        model, host=host, port=port, store_mb=store_mb, keep_images=not no_images, **flags
    )


@o.with_reading_flags
def review(
    model: o.Model,
    inputs: o.Inputs,
    output: Annotated[Path | None, o.output_flag("Default: MODEL-reviewed.ckpt.")] = None,
    store: Annotated[Path | None, o.flag("Its folder. Default: MODEL-review.", "DIR")] = None,
    store_mb: Annotated[float | None, o.flag("The most megabytes to keep. Default: all.")] = None,
    names: o.Names = None,
    host: Host = "127.0.0.1",
    port: Port = 8000,
    token: Token = None,
    public_url: PublicUrl = None,
    device: o.Device = None,
    data_root: o.DataRoot = None,
    force: o.Force = False,
) -> None:
    """Name what the model rejects of some inputs in a browser, and get a new model."""
    flags = o.given(store=store, token=token, names=names, device=device, data_root=data_root)
    flags |= {"host": host, "port": port, "public_url": public_url, "store_mb": store_mb}
    openset.review(model, inputs, output, force=force, **flags)

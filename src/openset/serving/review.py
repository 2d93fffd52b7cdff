"""`review`: the service's page on a folder of inputs, ending with a model file."""

import shutil
import sys
import webbrowser
from collections.abc import Sequence
from contextlib import closing, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openset.data.modality import warn_of_unreadable
from openset.errors import OpenSetError
from openset.outputs import check_apart, check_output_file
from openset.runtime.files import StrPath, atomic_write
from openset.runtime.messages import counted, log, progress
from openset.serving.limits import STORE_MEGABYTES, ConflictError
from openset.serving.listening import Listener
from openset.serving.serve import beside, start

if TYPE_CHECKING:
    from openset.serving.service import Service


def review(
    model: StrPath,
    inputs: Any,
    output: StrPath | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: StrPath | None = None,
    store_mb: float = STORE_MEGABYTES,
    token: str | None = None,
    names: StrPath | Sequence[str] | None = None,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Path | None:
    """Review what the model rejects of the inputs in a browser, until Finish or Ctrl-C.

    Returns the new model's file, by default MODEL-reviewed.ckpt, or None if nothing was taught.
    """
    if Path(model).suffix.lower() == ".onnx":
        raise OpenSetError(f"{model} is an export, which cannot learn; pass its .ckpt file")
    target, folder = (
        Path(output or beside(model, "reviewed.ckpt")),
        Path(store or beside(model, "review")),
    )
    check_output_file(target, force=force, inputs=[model, inputs])
    check_apart(folder, [inputs])
    with closing(Listener(host, port, token)) as listener:
        from openset.serving.app import make_app

        with closing(start(model, folder, store_mb, True, names, device)) as service:
            _take_in(service, inputs, Path(data_root))
            saved: list[Path | None] = []

            def finish() -> str:
                if service.learning.state["busy"]:
                    raise ConflictError("Learning is under way. Finish when it is done.")
                saved.append(_save(service, target))
                listener.stop()
                return (
                    f"The new model is {target}."
                    if saved[0]
                    else "Nothing was taught, so no model was written."
                )

            app = make_app(service, token=listener.token, local=listener.is_local, finish=finish)
            listener.open()
            log.info("Review them on %s and end with Finish, or with Ctrl-C here.", listener.url)
            if sys.stderr.isatty():
                webbrowser.open_new_tab(listener.url)
            with suppress(KeyboardInterrupt):
                listener.run(app)
            return saved[0] if saved else _save(service, target)


def _take_in(service: "Service", inputs: Any, data_root: Path) -> None:
    live, rejected = service.live, 0
    errors: dict[str | int, str] = {}
    samples = list(live.model.modality.read_inputs(inputs, data_root))
    with progress("Predicting", len(samples)) as advance:
        for sample, result in zip(samples, live.model.judge_and_embed(samples, None), strict=True):
            service.record(live, [sample], [result])
            errors |= {sample.name: result[0].error} if result[0].error else {}
            rejected += result[0].status == "unknown"
            advance(1)
    if len(errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable(errors)
    log.info("The model rejects %d of %s.", rejected, counted(len(samples) - len(errors), "input"))


def _save(service: "Service", target: Path) -> Path | None:
    """The live version, after it has learned every decision."""
    service.learning.wait()
    version = service.live.version
    if not service.versions.is_up_to_date(version):
        version = service.teach_live()
    if version.number == service.database.setting("given"):
        log.info("Nothing was taught, so no model was written.")
        return None
    with service.versions.path(version).open("rb") as file, atomic_write(target) as out:
        shutil.copyfileobj(file, out)
    log.info("Saved %s.", target)
    return target

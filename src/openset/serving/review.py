"""`review`: the service's page on a folder of inputs, ending with a model file."""

import json
import sys
import webbrowser
import zlib
from collections.abc import Sequence
from concurrent.futures import Future
from contextlib import closing, suppress
from itertools import count, islice
from pathlib import Path
from typing import TYPE_CHECKING, Any

from openset.data.modality import warn_of_unreadable
from openset.data.sources import Data
from openset.errors import OpenSetError
from openset.outputs import check_apart, check_output_file
from openset.runtime.files import PATH_TYPES, StrPath, atomic_write
from openset.runtime.messages import counted, log, progress
from openset.serving.limits import ConflictError
from openset.serving.listener import Listener
from openset.serving.serve import check_spot_check, path_beside
from openset.serving.store.folder import make_private
from openset.serving.store.items import State

if TYPE_CHECKING:
    from openset.serving.keeping import Rejected
    from openset.serving.service import Service

_SOURCES = "inputs.json"
_AT_ONCE = 32  # inputs that are written to the store together


def review(
    model: StrPath,
    inputs: Any,
    output: StrPath | None = None,
    *,
    host: str = "127.0.0.1",
    port: int = 8000,
    store: StrPath | None = None,
    store_mb: float | None = None,
    token: str | None = None,
    public_url: str | None = None,
    names: StrPath | Sequence[str] | None = None,
    spot_check: int = 0,
    device: str = "auto",
    data_root: StrPath = "data",
    force: bool = False,
) -> Path | None:
    """Review what the model rejects of the inputs in a browser, until Finish or Ctrl-C.

    At the end, the model learns every decision and is written to a new file.

    Args:
        model: A model file (`.ckpt`). It is not changed.
        inputs: Anything that `predict` takes: images, folders, archives, lists or tables.
        output: The new model file. By default it is `MODEL-reviewed.ckpt`, beside the model.
        host, port, token, public_url, names, device: As for `serve`.
        store: The folder for rejects and decisions, from which a second run goes on. By default
            it is `MODEL-review` beside the model, or `MODEL-review-2` and so on for other inputs.
        store_mb: The most megabytes of rejects to keep. By default every reject is kept.
        spot_check: How many of the model's answers to offer for checking too.
        data_root: Where torchvision's data sets are kept.
        force: Whether to replace an existing `output`.

    Returns:
        The path of the new model file, or None if the model learned nothing.

    Raises:
        OpenSetError: If the model is an export, no input can be read, or the output, the address
            or the store cannot be used.

    Example:
        >>> path = openset.review("checkpoints/photos.ckpt", "pile/", "checkpoints/photos-2.ckpt")
    """
    if Path(model).suffix.lower() == ".onnx":
        raise OpenSetError(f"{model} is an export, which cannot learn; pass its .ckpt file")
    check_spot_check(spot_check)
    target = Path(output or path_beside(model, "reviewed.ckpt"))
    sources = _sources(inputs)
    folder = Path(store) if store else _store_for(model, sources)
    check_output_file(target, force=force, inputs=[model, inputs])
    check_apart(folder, [inputs])
    with closing(Listener(host, port, token, public_url)) as listener:
        from openset.serving.app import make_app
        from openset.serving.review_routes import Ending
        from openset.serving.service import open_service

        service = open_service(model, folder, store_mb, True, names, device, for_review=True)
        with closing(service):
            with atomic_write(folder / _SOURCES, text=True) as out:
                json.dump(sources, out)
            make_private(folder / _SOURCES)
            about = _queue_rejects(service, inputs, Path(data_root), spot_check)
            saved: list[Path | None] = []

            def finish() -> dict[str, Any]:
                if service.learning.is_busy:
                    raise ConflictError("Learning is under way. Finish when it is done.")
                saved.append(_save(service, target))
                listener.stop()
                return _summary(service, saved[0])

            app = make_app(service, listener.access, Ending(about, finish))
            listener.open()
            log.info("Review them on %s and end with Finish, or with Ctrl-C here.", listener.url)
            if sys.stderr.isatty():
                webbrowser.open_new_tab(listener.url)
            with suppress(KeyboardInterrupt):
                listener.run(app)
            return saved[0] if saved else _save(service, target)


def _queue_rejects(
    service: "Service", inputs: Any, data_root: Path, spot_check: int = 0
) -> dict[str, Any]:
    """Returns counts for the page."""
    live, rejects, rejected = service.live, service.store.rejects, 0
    errors: dict[str | int, str] = {}
    digests: list[str] = []
    scored: list[Rejected] = []
    samples = list(live.model.modality.read_inputs(inputs, data_root))
    stream = live.model.predict_and_embed(samples, None)
    kept: Future[list[str]] | None = None
    with progress("Predicting", len(samples)) as advance:
        for first in range(0, len(samples), _AT_ONCE):
            results = list(islice(stream, _AT_ONCE))
            # One part is written while the next is predicted.
            digests += kept.result() if kept else []
            kept = service.record(live, samples[first : first + _AT_ONCE], results)
            errors |= {p.name: p.error for p, _ in results if p.error}
            pairs = zip(samples[first : first + _AT_ONCE], results, strict=True)
            scored += [
                (s, p, row)
                for s, (p, row) in pairs
                if spot_check and row is not None and not p.error
            ]
            rejected += sum(p.status == "unknown" for p, _ in results)
            advance(len(results))
        digests += kept.result() if kept else []
    if len(errors) == len(samples):
        raise OpenSetError("the inputs hold nothing that can be read")
    warn_of_unreadable(errors)
    log.info("The model rejects %d of %s.", rejected, counted(len(samples) - len(errors), "input"))
    if scored:  # a folder counts as a day of its own, so a second run on it adds no checks
        day = -zlib.crc32(repr([sample.name for sample in samples]).encode(errors="replace"))
        if not service.store.checks.of_day(day):
            service.spot_checks.choose(live, scored, spot_check, day)
        log.info("%s wait under Check.", counted(rejects.count(State.TO_CHECK), "answer"))
    rejects.report_losses()
    distinct, stored = set(digests), rejects.digests(State.ANY)
    waiting = rejects.digests(State.WAITING) | (distinct & rejects.digests(State.TO_CHECK))
    differences = {
        "taken by the catch-all": rejected - len(digests),
        "repeated": len(digests) - len(distinct),
        "reviewed earlier": len(distinct & stored - waiting),
        "not kept for lack of room": len(distinct - stored),
        "more from an earlier run": len(waiting - distinct),
    }
    if words := ", ".join(f"{n:,} {why}" for why, n in differences.items() if n):
        log.info("That leaves %s to review: %s.", f"{len(waiting):,}", words)
    earlier = len(waiting - distinct)
    return {"read": len(samples) - len(errors), "rejected": rejected, "earlier": earlier}


def _sources(inputs: Any) -> list[str]:
    """Where the inputs lie. Inputs in memory have no place, and all share one store."""
    given = Data.of(inputs).source
    paths = given if isinstance(given, list | tuple) else [given]
    return sorted(str(Path(one).resolve()) for one in paths if isinstance(one, PATH_TYPES))


def _store_for(model: StrPath, sources: list[str]) -> Path:
    """The first of MODEL-review, MODEL-review-2 and so on that is not for other inputs."""
    for number in count(1):
        folder = path_beside(model, "review" if number == 1 else f"review-{number}")
        file = folder / _SOURCES
        earlier = json.loads(file.read_bytes()) if file.exists() else sources
        # More inputs may join a review, but none of another may come in.
        if earlier == sources or (earlier and {*earlier} <= {*sources}):
            break
    log.info("The decisions are kept in %s.", folder)
    return folder


def _summary(service: "Service", path: Path | None) -> dict[str, Any]:
    from openset.serving.advice import advice_on

    store, version = service.store, service.learned or service.live.version
    given = store.versions.chosen("given") or version
    by_number = {one.number: one for one in store.versions.all()}
    earlier = given.summary.get("classes", ())
    return {
        "path": path and str(path),
        "adds": [name for name in version.summary.get("classes", ()) if name not in earlier],
        "cautions": advice_on(version, by_number, store.noun)["cautions"],
        "decided": store.decisions.groups(version),
        "waiting": store.rejects.count(State.WAITING),
    }


def _save(service: "Service", target: Path) -> Path | None:
    """The live version, after it has learned every decision."""
    service.learning.wait()
    if (ready := service.ready_version()) and ready.renamed:
        service.go_live(ready.number)
    version, versions = service.live.version, service.store.versions
    if not versions.is_up_to_date(version):
        version = service.learn_now()
    if skipped := versions.skipped(version):
        reasons = "; ".join(f"{n:,} because {reason}" for reason, n in skipped.items())
        log.warning("Some decisions were not learned: %s.", reasons)
    if version == versions.chosen("given"):
        log.info("Nothing was taught, so no model was written.")
        return None
    with atomic_write(target) as out:
        out.write(versions.whole_file(version))
    log.info("Saved %s.", target)
    return target

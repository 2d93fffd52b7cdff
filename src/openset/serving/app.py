"""The HTTP interface: the routes that docs/service.md lists, and the page."""

import asyncio
import mimetypes
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path
from typing import Annotated, Any

from fastapi import FastAPI, Query, Request, Response
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, PlainTextResponse, StreamingResponse
from fastapi.staticfiles import StaticFiles
from prometheus_client import CONTENT_TYPE_LATEST
from pydantic.json_schema import SkipJsonSchema
from starlette.concurrency import run_in_threadpool
from starlette.types import ASGIApp, Receive, Scope, Send

from openset.data.names import CATCH_ALL
from openset.errors import OpenSetError
from openset.prediction import PartPrediction
from openset.serving.access import Access
from openset.serving.background import run_in_new_thread
from openset.serving.guard import Guard
from openset.serving.learning import truth_of
from openset.serving.limits import RefusalError
from openset.serving.openapi import (
    ANY_REQUEST,
    BOXES_PARAMETER,
    WITH_INPUTS,
    a_file,
    declare_authentication,
    refusals,
    request_body,
)
from openset.serving.review_routes import Ending, review_routes
from openset.serving.service import Service
from openset.serving.store.database import DatabaseError
from openset.serving.uploads import as_json, predict_request, text_field

_PAGE = Path(__file__).with_name("page")
_ROUTES = (
    *("", "predict", "feedback", "health", "status", "metrics", "model", "backup"),
    *("openapi.json", "review", "page"),
)
_PIECE = 2**20


@dataclass(frozen=True)
class Answer(PartPrediction):
    """A prediction, with the ID of the model that made it."""

    model: str = field(kw_only=True)
    picture_size: SkipJsonSchema[tuple[int, int] | None] = None


@dataclass(frozen=True)
class Feedback:
    """The `label` that was saved for an input, and what that `model` `answered` for it."""

    input: str | int
    label: str
    answered: str
    model: str


def make_app(service: Service, access: Access, ending: Ending | None = None) -> ASGIApp:
    # FastAPI's own pages of documentation would load scripts from elsewhere.
    app = FastAPI(title="openset", version=version("openset"), docs_url=None, redoc_url=None)
    has_pixels = service.live.model.modality.has_pixels
    takes_inputs: dict[str, Any] = {"requestBody": request_body(has_pixels=has_pixels)}
    takes_inputs["parameters"] = [BOXES_PARAMETER] if has_pixels else []
    if access.public:
        app.servers = [{"url": access.public.origin + access.public.prefix}]

    @app.exception_handler(OpenSetError)
    async def refuse(request: Request, error: OpenSetError) -> Response:
        return as_json({"detail": str(error)}, getattr(error, "status", 400))

    @app.exception_handler(RequestValidationError)
    async def refuse_malformed(request: Request, error: RequestValidationError) -> Response:
        """The usual answer repeats the input, which JSON may be unable to hold."""
        return as_json({"detail": "The request is malformed."}, 422)

    @app.exception_handler(DatabaseError)
    async def report_store(request: Request, error: DatabaseError) -> Response:
        return as_json({"detail": f"The store could not be written: {error}."}, 507)

    @app.post(
        "/predict",
        response_model=list[Answer],
        responses=refusals(*ANY_REQUEST, *WITH_INPUTS, 507),
        openapi_extra=takes_inputs,
    )
    async def predict(request: Request) -> Response:
        """One image as the body, several as multipart or as base64 in JSON, or rows as JSON."""
        live = service.live
        with service.metrics.seconds.time():
            watch = service.drift.observe
            samples, results = await predict_request(request, live, service.batcher, watch)
            if kept := service.record(live, samples, results):
                await asyncio.wrap_future(kept)
        return as_json(
            [{**prediction.as_row(), "model": live.version.id} for prediction, _ in results]
        )

    @app.post(
        "/feedback",
        response_model=list[Feedback],
        responses=refusals(*ANY_REQUEST, *WITH_INPUTS, 409, 422, 507),
        openapi_extra=takes_inputs,
    )
    async def feedback(
        request: Request,
        label: Annotated[str | None, Query(description="A class, a new name, or `unknown`")] = None,
        tab: Annotated[str, Query(max_length=64, include_in_schema=False)] = "",
    ) -> Response:
        """The right answer for the inputs, which are sent as for `/predict`. Learn then uses it."""
        service.require_keeping()
        if (given := label if label is not None else await text_field(request, "label")) is None:
            raise RefusalError(
                "give the right answer as ?label=NAME, or as the form's field `label`"
            )
        live, truth = service.live, truth_of(given, await run_in_threadpool(service.class_names))
        samples, results = await predict_request(request, live, service.batcher)
        if not samples:
            raise RefusalError("the list of boxes is empty")
        digests = await asyncio.wrap_future(service.keep_for_feedback(live, samples, results))
        await run_in_threadpool(service.store.decisions.give_feedback, tab, digests, truth)
        return as_json(
            [Feedback(p.name, truth, p.label or CATCH_ALL, live.version.id) for p, _ in results]
        )

    @app.head("/health", include_in_schema=False)
    @app.get("/health", responses=refusals(403), openapi_extra={"security": []})
    async def health() -> dict[str, str]:
        """Answers once the service can predict. It needs no token, and so tells nothing more."""
        return {"status": "ok"}

    @app.get("/status", responses=refusals(*ANY_REQUEST))
    def status() -> Response:
        """The live model, drift, the rejects that are waiting, and the store."""
        return as_json(service.status())

    @app.get("/metrics", response_class=PlainTextResponse, responses=refusals(*ANY_REQUEST))
    def metrics() -> Response:
        """For Prometheus."""
        return Response(service.metrics.text(service.status()), media_type=CONTENT_TYPE_LATEST)

    @app.get("/model", response_class=Response, responses=a_file(400, 422))
    def model_file(version: int | None = None) -> Response:
        """A version as an ordinary model file; by default the live one."""
        versions = service.store.versions
        wanted = service.live.version if version is None else versions.get(version)
        content = memoryview(run_in_new_thread(versions.whole_file, wanted))
        name = f"version-{wanted.number}.{'onnx' if wanted.is_export else 'ckpt'}"
        headers = _download(name) | {"content-length": str(len(content))}
        pieces = (content[start : start + _PIECE] for start in range(0, len(content), _PIECE))
        return StreamingResponse(map(bytes, pieces), 200, headers, "application/octet-stream")

    @app.get("/backup", response_class=Response, responses=a_file())
    def backup() -> Response:
        """The whole store as a tar archive, which unpacks to a folder for `--store`."""
        headers = _download("store.tar")
        return StreamingResponse(service.store.backup(), 200, headers, "application/octet-stream")

    @app.get("/", include_in_schema=False)
    async def page() -> Response:
        return FileResponse(_PAGE / "index.html")

    of_page = review_routes(service, ending, needs_token=bool(access.token))
    app.include_router(of_page, prefix="/review", include_in_schema=False)
    declare_authentication(app, needs_token=bool(access.token))
    mimetypes.add_type("text/javascript", ".js")  # Windows may have been told otherwise
    app.mount("/page", StaticFiles(directory=_PAGE))

    def count(code: int) -> None:
        service.metrics.responses(code).inc()

    async def route(scope: Scope, receive: Receive, send: Send) -> None:
        """`/predict` needs none of FastAPI's middleware, which would cost it much of its time."""
        if scope["type"] != "http" or (scope["method"], scope["path"]) != ("POST", "/predict"):
            return await app(scope, receive, send)
        request = Request(scope, receive)
        try:
            response = await predict(request)
        except OpenSetError as error:
            response = await refuse(request, error)
        except DatabaseError as error:
            response = await report_store(request, error)
        return await response(scope, receive, send)

    return Guard(route, access, _ROUTES, count, ["/predict", "/feedback"] if has_pixels else [])


def _download(name: str) -> dict[str, str]:
    return {"content-disposition": f'attachment; filename="{name}"', "cache-control": "no-store"}

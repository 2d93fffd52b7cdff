"""What the review page asks for and sends. These routes are private to the page."""

from collections.abc import Callable
from threading import Lock
from typing import Annotated, Any, Literal

import torch
from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from openset.data.sample import Sample
from openset.explaining.explain import card_of
from openset.explaining.explanation import Explainer
from openset.model.classifier import OpenSetClassifier
from openset.serving.batching import Result
from openset.serving.chore import apart
from openset.serving.limits import ConflictError, RefusalError
from openset.serving.live import Live
from openset.serving.service import Service
from openset.serving.store import listing
from openset.serving.store.database import NO_ROOM
from openset.serving.store.decisions import CHANGED, Decision, Number, Selection
from openset.serving.teaching import class_name
from openset.serving.uploads import as_json, judge_request

Count = Annotated[int, Query(ge=0, le=10**8)]
_MEMBERS = 120


class Step(BaseModel):
    tab: Annotated[str, Field(max_length=64, pattern="^[a-z0-9]+$")]
    selection: Selection = Selection()
    decision: Decision = "discard"
    label: Annotated[str, Field(max_length=1000)] | None = None
    target: Number | None = None


class Deletion(BaseModel):
    """A whole group with its token, or one item of it."""

    decision: listing.Group
    label: Annotated[str, Field(max_length=1000)] | None = None
    token: str = ""
    item: Number | None = None


class Sorting(BaseModel):
    step: Literal[-1, 0, 1] = 0


class Switch(BaseModel):
    version: int


def review_routes(service: Service, finish: Callable[[], str] | None) -> APIRouter:
    def require_disk(request: Request) -> None:
        if (
            database.in_memory
            and request.method == "POST"
            and request.scope["path"] != "/review/try"
        ):
            raise HTTPException(507, f"That cannot be saved: {NO_ROOM}.")

    router, database = APIRouter(dependencies=[Depends(require_disk)]), service.database
    explaining = Lock()

    @router.get("/state")
    def state(tab: str = "", clusters: Count = 20) -> Response:
        # Read first, so that a chore that is shown as done has its result in what follows.
        chores = {"sorting": service.sorting.state, "learning": service.learning.state}
        action, live, learned = (
            service.decisions.last_action(tab),
            service.live.version,
            service.learned,
        )
        shown = {
            **service.status(),
            **chores,
            **listing.clusters(database, clusters),
            "noun": service.live.model.modality.noun,
            "features": service.live.model.modality.feature_names,
            "decided": listing.decided(database, live),
            "versions": [version._asdict() for version in service.versions.all()],
            "learned": learned.number
            if learned and learned.number != live.number and service.versions.is_up_to_date(learned)
            else None,
            "withdrawn": service.versions.withdrawn(live),
            "undo": action and action["words"],
            "can_finish": finish is not None,
        }
        return as_json(shown)

    @router.get("/members")
    def members(cluster: Number, start: Count = 0) -> list[dict[str, Any]]:
        return listing.members(database, cluster, start, _MEMBERS)

    @router.get("/group")
    def group(
        decision: listing.Group, label: str | None = None, start: Count = 0
    ) -> list[dict[str, Any]]:
        return listing.group_members(database, decision, label)[start : start + _MEMBERS]

    @router.get("/pictures/{digest}")
    def picture(digest: str, large: bool = False) -> Response:
        content, payloads = service.rejects.content(digest), service.live.payloads
        if content is None:
            raise HTTPException(404, "there is no such reject")
        preview = payloads.preview(content, large=large)
        return Response(
            preview, 200, {"cache-control": "private, max-age=3600"}, payloads.preview_type
        )

    @router.get("/history")
    def history(seconds: Count) -> dict[str, Any]:
        return service.counts.history(seconds)

    @router.post("/decide")
    def decide(step: Step) -> None:
        label = None
        if step.decision == "name":
            given = [
                label for (label,) in database.rows("SELECT DISTINCT label FROM items") if label
            ]
            label = class_name(step.label or "", [*service.live.model.classes, *given])
        service.decisions.decide(step.tab, step.selection, step.decision, label)

    @router.post("/move")
    def move(step: Step) -> None:
        service.decisions.move(step.tab, step.selection, step.target)

    @router.post("/restore")
    def restore(step: Step) -> None:
        service.decisions.restore(step.tab, step.decision, step.label)

    @router.post("/undo")
    def undo(step: Step) -> None:
        service.decisions.undo(step.tab)

    @router.post("/delete")
    def delete(wanted: Deletion) -> None:
        with database.lock:
            which = database, wanted.decision, wanted.label
            numbers = [member["number"] for member in listing.group_members(*which)]
            if wanted.item in numbers:
                numbers = [wanted.item]
            elif wanted.item is not None or wanted.token != listing.group_token(*which):
                raise ConflictError(CHANGED)
            service.rejects.delete(numbers)

    @router.post("/delete-version")
    def delete_version(switch: Switch) -> None:
        service.delete_version(switch.version)

    @router.post("/sort")
    def sort(sorting: Sorting) -> None:
        service.sort(sorting.step)

    @router.post("/learn")
    def learn() -> None:
        service.learn()

    @router.post("/go-live")
    def go_live(switch: Switch) -> None:
        apart(service.go_live, switch.version)

    @router.post("/finish")
    def end() -> dict[str, str]:
        if finish is None:
            raise RefusalError("Only `openset review` can be finished from the page.")
        return {"message": finish()}

    @router.post("/try")
    async def try_out(request: Request) -> Response:
        """It is neither kept nor counted."""
        live = service.live
        samples, results = await judge_request(request, live, service.batcher)
        return as_json(await run_in_threadpool(apart, explained, live, samples[0], results[0]))

    def explained(live: Live, sample: Sample, result: Result) -> dict[str, Any]:
        prediction, embedding = result
        answer = {**vars(prediction), "heat": None, "picture": None}
        if embedding is None:
            return answer
        with explaining:
            answer["picture"] = live.model.modality.preview(sample)
            if isinstance(live.model, OpenSetClassifier):
                found = Explainer(live.model).explain(
                    sample, prediction, torch.from_numpy(embedding)
                )
                answer["heat"] = card_of(sample, found)["heat"]
        return answer

    return router

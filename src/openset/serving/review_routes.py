"""What the review page asks for and sends. These routes are private to the page."""

from collections.abc import Callable
from threading import BoundedSemaphore, Lock
from typing import Annotated, Any, Literal

import torch
from fastapi import APIRouter, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from openset.data.prefetch import usable_cores
from openset.data.sample import Sample
from openset.explaining.explain import card_of
from openset.explaining.explanation import Explainer
from openset.model.classifier import OpenSetClassifier
from openset.serving.batching import Result
from openset.serving.chore import apart
from openset.serving.limits import RefusalError
from openset.serving.live import Live
from openset.serving.service import Service
from openset.serving.store import listing
from openset.serving.store.decisions import Decision, Number, Selection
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


class Sorting(BaseModel):
    step: Literal[-1, 0, 1] = 0


class Switch(BaseModel):
    version: int


def review_routes(service: Service, finish: Callable[[], str] | None) -> APIRouter:
    router, database = APIRouter(), service.database
    decoding, explaining = BoundedSemaphore(usable_cores()), Lock()

    @router.get("/state")
    def state(tab: str = "", clusters: Count = 20) -> dict[str, Any]:
        # Read first, so that a chore that is shown as done has its result in what follows.
        chores = {"sorting": service.sorting.state, "learning": service.learning.state}
        action, live, learned = (
            service.decisions.last_action(tab),
            service.live.version,
            service.learned,
        )
        return {
            **service.status(),
            **chores,
            **listing.clusters(database, clusters),
            "noun": service.live.model.modality.noun,
            "features": service.live.model.modality.feature_names,
            "decided": listing.decided(database, live),
            "versions": [version._asdict() for version in service.versions.all()],
            "learned": learned.number
            if learned and service.versions.is_up_to_date(learned)
            else None,
            "withdrawn": service.versions.withdrawn(live),
            "undo": action and action["words"],
            "can_finish": finish is not None,
        }

    @router.get("/members")
    def members(cluster: Number, start: Count = 0) -> list[dict[str, Any]]:
        return listing.members(database, cluster, start, _MEMBERS)

    @router.get("/pictures/{digest}")
    def picture(digest: str, large: bool = False) -> Response:
        content, payloads = service.rejects.content(digest), service.live.payloads
        if content is None:
            raise HTTPException(404, "there is no such reject")
        with decoding:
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

    @router.post("/delete-discarded")
    def delete_discarded() -> None:
        service.rejects.delete_discarded()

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

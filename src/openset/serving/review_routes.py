"""What the review page asks for and sends. These routes are private to the page."""

from collections.abc import Callable
from typing import Annotated, Any, Literal, NamedTuple

from fastapi import APIRouter, Depends, HTTPException, Query, Request, Response
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from openset.data.sample import Sample
from openset.serving.advice import advice_on
from openset.serving.background import run_in_new_thread
from openset.serving.batching import Result
from openset.serving.classes import class_list
from openset.serving.learning import class_name, truth_of
from openset.serving.limits import MAX_CHECKS, RefusalError
from openset.serving.live import LiveModel
from openset.serving.service import Service
from openset.serving.store.database import NO_ROOM
from openset.serving.store.decisions import Decision, GroupKind, Number, Selection
from openset.serving.store.items import Item
from openset.serving.uploads import as_json, predict_request

Count = Annotated[int, Query(ge=0, le=10**8)]
Tab = Annotated[str, Field(max_length=64, pattern="^[a-z0-9]+$")]
Name = Annotated[str, Field(max_length=1000)]
_MEMBERS = 120


class Step(BaseModel):
    tab: Tab
    selection: Selection = Selection()
    decision: Decision = "discard"
    label: Name | None = None
    target: Selection | None = None


class Reversal(BaseModel):
    tab: Tab
    number: Number | None = None


class GroupPart(BaseModel):
    """A whole group with its token, or one item of it."""

    tab: Tab
    decision: GroupKind
    label: Name | None = None
    token: str = ""
    item: Number | None = None


class Truths(BaseModel):
    """By spot check: a name, `unknown`, or None where the reviewer cannot tell."""

    tab: Tab
    truths: Annotated[dict[Number, Name | None], Field(max_length=_MEMBERS)]


class PerDay(BaseModel):
    per_day: Annotated[int, Field(ge=0, le=MAX_CHECKS)]


class Edit(BaseModel):
    renaming: dict[str, Name | None]
    version: int


class Sorting(BaseModel):
    tab: Tab | None = None  # without one, the sort is no step
    step: Literal[-1, 0, 1] = 0


class Switch(BaseModel):
    version: int


class Ending(NamedTuple):
    """What `review` adds to the page."""

    about: dict[str, Any]
    finish: Callable[[], dict[str, Any]]


def review_routes(service: Service, ending: Ending | None, *, needs_token: bool) -> APIRouter:
    def require_disk(request: Request) -> None:
        if store.in_memory and request.method == "POST" and request.scope["path"] != "/review/try":
            raise HTTPException(507, f"That cannot be saved: {NO_ROOM}.")

    router, store = APIRouter(dependencies=[Depends(require_disk)]), service.store

    @router.get("/state")
    def state(tab: str = "", clusters: Count = 20) -> Response:
        # Read first, so that a job that is shown as done has its result in what follows.
        jobs = {"sorting": service.sorting.state, "learning": service.learning.state}
        live, ready, versions = service.live.version, service.ready_version(), store.versions
        by_number = {version.number: version for version in versions.all()}
        shown = {
            **service.status(),
            **jobs,
            **store.clusters.queue(clusters)._asdict(),
            "noun": store.noun,
            "features": service.live.model.modality.feature_names,
            "decided": store.decisions.groups(live),
            "versions": [
                v._asdict() | advice_on(v, by_number, store.noun) for v in by_number.values()
            ],
            "learned": ready and ready.number,
            "withdrawn": versions.withdrawn(live),
            **{
                way: (step := store.steps.next(tab, redo=way == "redo")) and step._asdict()
                for way in ("undo", "redo")
            },
            "needs_token": needs_token,
            "review": ending and ending.about,
        }
        return as_json(shown)

    @router.get("/members")
    def members(cluster: Number, token: str | None = None, start: Count = 0) -> list[Item]:
        if token is not None:  # a card must not show other pictures than those that it decides on
            store.decisions.selected(Selection(cluster=cluster, token=token))
        return store.clusters.members(cluster, start, _MEMBERS)

    @router.get("/group")
    def group(decision: GroupKind, label: str | None = None, start: Count = 0) -> list[Item]:
        return store.decisions.group_members(decision, label)[start : start + _MEMBERS]

    @router.get("/pictures/{digest}")
    def picture(digest: str, large: bool = False) -> Response:
        content, payloads = store.rejects.content(digest), service.live.payloads
        if content is None:
            raise HTTPException(404, "there is no such reject")
        preview = payloads.preview(content, large=large)
        return Response(
            preview, 200, {"cache-control": "private, max-age=3600"}, payloads.preview_type
        )

    @router.get("/history")
    def history(seconds: Count) -> Response:
        switches = store.events.switches(seconds)
        return as_json(vars(store.counts.history(seconds)) | {"switches": switches})

    @router.get("/inputs")
    def inputs() -> Response:
        return as_json(service.drift.pictures() | {"rejects": store.rejects.latest_waiting(6)})

    @router.get("/name")
    def name(given: Annotated[str, Query(max_length=1000)]) -> Response:
        """What would become of a name, so that the page's button and the result agree."""
        found = class_name(given, names := service.class_names())
        return as_json({"name": found, "is_new": found not in names})

    @router.post("/decide")
    def decide(step: Step) -> None:
        is_name = step.decision == "name"
        label = class_name(step.label or "", service.class_names()) if is_name else None
        store.decisions.decide(step.tab, step.selection, step.decision, label)

    @router.get("/checks")
    def checks(count: Annotated[int, Query(ge=1, le=_MEMBERS)] = _MEMBERS) -> Response:
        renamed = {v.number: store.versions.renaming_since(v) for v in store.versions.all()}
        return as_json(store.checks.open(count, renamed))

    @router.post("/check")
    def check(answers: Truths) -> None:
        names, truths = service.class_names(), {}
        for number, given in answers.truths.items():
            truths[number] = truth = None if given is None else truth_of(given, names)
            names += [truth] if truth else []
        store.decisions.answer_checks(answers.tab, truths)

    @router.post("/spot-checks")
    def switch_checks(wanted: PerDay) -> None:
        service.set_spot_checks(wanted.per_day)

    @router.get("/classes")
    def classes() -> Response:
        return as_json(run_in_new_thread(class_list, store, service.live))

    @router.post("/edit")
    def edit(wanted: Edit) -> None:
        service.edit(wanted.renaming, wanted.version)

    @router.post("/move")
    def move(step: Step) -> None:
        store.decisions.move(step.tab, step.selection, step.target)

    @router.post("/restore")
    def restore(part: GroupPart) -> None:
        if part.decision == "answered":
            raise RefusalError("The live version has an answer for these.")
        store.decisions.restore(part.tab, part.decision, part.label, part.token, part.item)

    @router.post("/split")
    def split(step: Step) -> None:
        service.split(step.tab, step.selection)

    @router.post("/undo")
    def undo(wanted: Reversal) -> None:
        store.steps.reverse(wanted.tab, wanted.number, redo=False)

    @router.post("/redo")
    def redo(wanted: Reversal) -> None:
        store.steps.reverse(wanted.tab, wanted.number, redo=True)

    @router.post("/delete")
    def delete(wanted: GroupPart) -> None:
        store.decisions.delete(wanted.decision, wanted.label, wanted.token, wanted.item)

    @router.post("/delete-version")
    def delete_version(switch: Switch) -> None:
        service.delete_version(switch.version)

    @router.post("/sort")
    def sort(sorting: Sorting) -> None:
        service.sort(sorting.step, sorting.tab or "")

    @router.post("/learn")
    def learn() -> None:
        service.learn()

    @router.post("/go-live")
    def go_live(switch: Switch) -> None:
        run_in_new_thread(service.go_live, switch.version)

    @router.post("/finish")
    def end() -> Response:
        if ending is None:
            raise RefusalError("Only `openset review` can be finished from the page.")
        return as_json(ending.finish())

    @router.post("/try")
    async def try_out(request: Request) -> Response:
        """Predicts one input, which is neither kept nor counted."""
        live = service.live
        samples, results = await predict_request(request, live, service.batcher)
        return as_json(await run_in_threadpool(explained, live, samples[0], results[0]))

    def explained(live: LiveModel, sample: Sample, result: Result) -> dict[str, Any]:
        prediction, embedding = result
        answer = {
            **prediction.as_row(),
            "heat": None,
            "picture": None,
            "version": live.version.number,
        }
        if embedding is None:
            return answer
        answer["picture"] = live.model.modality.preview(sample)
        answer["heat"] = service.batcher.call(live.heat_map, sample, prediction, embedding)
        return answer

    return router

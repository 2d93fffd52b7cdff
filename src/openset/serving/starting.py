"""Which version is live after a start. Nothing that was learned leaves service unasked."""

from openset.errors import OpenSetError
from openset.model.classifier import OpenSetClassifier
from openset.model.recorded import RecordedModel
from openset.runtime.messages import counted, listing, log
from openset.serving.live import Live
from openset.serving.recovery import unopenable_live
from openset.serving.store.rejects import Rejects
from openset.serving.store.versions import UNUSABLE, Version, Versions
from openset.serving.teaching import summary_of, teach_items


def first_live(
    model: RecordedModel, versions: Versions, rejects: Rejects, device: str, *, insist: bool
) -> Live:
    """With `insist`, a changed model goes live in any case, as `review` teaches it at the end."""
    # Where the choice is lost, the latest version that has learned is the best guess.
    learned = [version for version in versions.all() if version.has_learned]
    last = versions.chosen("live") or (learned[-1] if learned else None)
    given = versions.find(model)
    is_changed = given is None or given != versions.chosen("given")
    if last and given and not versions.chosen("given"):
        is_changed = given not in versions.lineage(last)
    # A copy of the live version, its export, or a model made from it, has all that it learned.
    is_heir = last is not None and last.id in (model.id, model.history.parent)
    if given is None:
        parent = last if last and last.has_learned and is_heir else None
        given = versions.add(model, summary_of(model), parent=parent)

    def opened(version: Version) -> Live:
        try:
            live = Live(version, model if version == given else versions.load(version, device))
        except OpenSetError as error:
            raise unopenable_live(versions.path(version), error) from error
        versions.correct_lessons(version, live.model.classes)
        return live

    if last is None or (is_changed and (insist or is_heir or not last.has_learned)):
        live = opened(given)
    else:
        live = opened(last)
        if is_changed and (heir := _taught_again(live, given, model, versions, rejects, device)):
            live = opened(heir)
    versions.choose(live=live.version, given=given)
    _report(live, given, model, versions)
    return live


def _taught_again(
    live: Live,
    given: Version,
    model: RecordedModel,
    versions: Versions,
    rejects: Rejects,
    device: str,
) -> Version | None:
    """The given model with all of the live version's lessons, if it is one for the same task."""
    lineage, rows = versions.lineage(live.version), versions.repeatable_lessons(live.version)
    if given in lineage:
        return live.version
    if not (rows and isinstance(model, OpenSetClassifier) and versions.can_grow):
        return None
    classes, own = set(live.model.classes), set(model.classes)
    if not (classes & own and classes <= own | {row["label"] for row in rows}):
        return None
    lessons = counted(len(rows), model.modality.noun)
    log.info("The model has changed. Teaching it the %s that the last one learned.", lessons)
    unlearned = {row["number"] for row in versions.unlearned(given)}
    wanted = [row for row in rows if row["number"] in unlearned]
    try:
        heir = teach_items(rejects, versions, given, wanted, device)
    except OpenSetError as error:
        log.warning("That failed: %s.", error)
        return None
    is_whole = UNUSABLE not in versions.skipped(heir)
    return heir if is_whole and classes <= set(heir.summary.get("classes", own)) else None


def _report(live: Live, given: Version, model: RecordedModel, versions: Versions) -> None:
    number = live.version.number
    if live.version == given:
        return
    if given in versions.lineage(live.version) or not live.version.has_learned:
        log.info("The store's live version is %d, the model %s.", number, live.version.id)
        return
    lacking = [name for name in live.model.classes if name not in model.classes]
    log.warning(
        "The given model is not live, because it lacks what version %d has learned%s. To serve it "
        "all the same, choose Go live for version %d on the page, or name another --store.",
        number,
        f", and the classes {listing(lacking)}" if lacking else "",
        given.number,
    )

"""Which version is live after a start. Nothing that was learned leaves service unasked."""

from openset.errors import OpenSetError
from openset.model.recorded import RecordedModel
from openset.runtime.messages import counted, listing, log
from openset.serving.learning import learn_items, summary_of
from openset.serving.live import LiveModel
from openset.serving.recovery import unopenable_live
from openset.serving.store.store import Store
from openset.serving.store.versions import UNUSABLE, Version, Versions


def first_live(model: RecordedModel, store: Store, device: str, *, insist: bool) -> LiveModel:
    """With `insist`, a changed model goes live in any case, since `review` learns at its end."""
    versions = store.versions
    # Where the choice is lost, the latest version that has learned is the best guess.
    learned = [version for version in versions.all() if version.has_learned]
    last = versions.chosen("live") or (learned[-1] if learned else None)
    given = versions.find(model)
    is_changed = given is None or given != versions.chosen("given")
    if last and given and not versions.chosen("given"):
        is_changed = given not in versions.lineage(last)
    # A copy of the live version, its export, or a model made from it, has all that it learned.
    has_it_all = last is not None and last.id in (model.id, model.history.parent)
    if given is None:
        parent = last if last and last.has_learned and has_it_all else None
        given = versions.add(model, summary_of(model), parent=parent)

    def opened(version: Version) -> LiveModel:
        try:
            live = LiveModel(version, model if version == given else versions.load(version, device))
        except OpenSetError as error:
            raise unopenable_live(versions.path(version), error) from error
        versions.correct_learned(version, live.model.classes)
        return live

    if last is None or (is_changed and (insist or has_it_all or not last.has_learned)):
        live = opened(given)
    else:
        live = opened(last)
        if is_changed and (caught_up := _learn_again(live, given, model, store, device)):
            live = opened(caught_up)
    versions.choose(live=live.version, given=given)
    _report(live, given, model, versions)
    return live


def _learn_again(
    live: LiveModel, given: Version, model: RecordedModel, store: Store, device: str
) -> Version | None:
    """The given model with all that the live version has learned, if both have the same task."""
    versions = store.versions
    if given in versions.lineage(live.version):
        return live.version
    items = versions.repeatable_items(live.version)
    if not items or given.is_export or store.in_memory:
        return None
    classes, own = set(live.model.classes), set(model.classes)
    if not (classes & own and classes <= own | {item.label for item in items}):
        return None
    count = counted(len(items), model.modality.noun)
    log.info("The model has changed. Teaching it the %s that the last one learned.", count)
    unlearned = {item.number for item in versions.unlearned(given)}
    try:
        new = learn_items(store, given, [one for one in items if one.number in unlearned], device)
    except OpenSetError as error:
        log.warning("That failed: %s.", error)
        return None
    is_whole = UNUSABLE not in versions.skipped(new)
    return new if is_whole and classes <= set(new.summary.get("classes", own)) else None


def _report(live: LiveModel, given: Version, model: RecordedModel, versions: Versions) -> None:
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

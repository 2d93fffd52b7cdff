"""A start brings the database in step with the files, and picks the live version.

The database and the files differ after a kill, and when the database was lost or is an older
backup. No whole file is deleted, and nothing that was learned leaves service unasked.
"""

from contextlib import suppress
from pathlib import Path
from typing import Any

from openset.errors import OpenSetError
from openset.model.evaluable import EvaluableModel
from openset.runtime.messages import counted, listing, log
from openset.serving.learning import learn_items, summary_of
from openset.serving.live import LiveModel
from openset.serving.store import model_files
from openset.serving.store.folder import DATABASE, REJECT_FILES, VERSION_FOLDERS
from openset.serving.store.items import State
from openset.serving.store.store import Store
from openset.serving.store.versions import UNUSABLE, Version, Versions


def recover(store: Store, given: EvaluableModel) -> None:
    if kind := store.input_kind():
        _check_kind(store, kind, given)
    _remove_unfinished(store.folder)
    _forget_missing(store, given)
    found = _recover_versions(store, given)
    if kind is None:
        store.set_input_kind(_kind_of(given))
    known = store.rejects.digests(State.ANY)
    files = [file for file in store.folder.glob(REJECT_FILES) if file.name not in known]
    store.rejects.recover(files)
    if not (found or files):
        return
    recovered = f"{counted(len(found), 'version')} and {counted(len(files), 'reject')}"
    if store.is_new:
        log.warning(
            "%s was missing or empty, so %s were recovered from their files. Only that database "
            "held the decisions: name the rejects again that were not learned yet, or stop the "
            "service and put a backup of the database in its place.",
            store.folder / DATABASE,
            recovered,
        )
    else:
        log.warning(
            "%s did not list %s, as when it is an older backup. They were recovered from their "
            "files, without the decisions on them.",
            store.folder / DATABASE,
            recovered,
        )


def _kind_of(model: EvaluableModel) -> str:
    return repr([model.modality.noun, *model.modality.feature_names])


def _check_kind(store: Store, kind: str, given: EvaluableModel) -> None:
    if kind != _kind_of(given):
        raise OpenSetError(f"{store.folder} holds another kind of input; name another --store")


def _remove_unfinished(store: Path) -> None:
    """Deletes what a kill or a full disk left of a version that was being written."""
    for folder in store.glob(VERSION_FOLDERS):
        with suppress(OSError):
            for partial in folder.glob(".*.partial"):
                partial.unlink()
            folder.rmdir()  # only if it is empty


def _forget_missing(store: Store, given: EvaluableModel) -> None:
    versions = store.versions
    for version in versions.all():
        if (path := versions.path(version)).exists():
            continue
        if version.id == given.id and path.name == model_files.whole_name(given):
            if not store.in_memory:
                model_files.write(given, path.parent, ())  # other versions may need its weights
        else:
            log.warning("Version %d is no longer in the store: %s is gone.", version.number, path)
            versions.forget(version)


def _recover_versions(store: Store, given: EvaluableModel) -> list[Version]:
    versions, patterns = store.versions, [f"{VERSION_FOLDERS}/{n}" for n in model_files.NAMES]
    known, found = {versions.path(version) for version in versions.all()}, []
    files = {file for pattern in patterns for file in store.folder.glob(pattern)}
    waiting: dict[Path, dict[str, Any]] = {}
    for path in sorted(files - known, key=lambda file: file.stat().st_mtime):
        try:
            model = model_files.load(path, "cpu")
        except OpenSetError as error:
            if versions.is_live(path):
                raise _unopenable_live(path, error) from error
            log.warning("A file in the store is left as it is, since %s.", error)
            continue
        _check_kind(store, _kind_of(model), given)
        waiting[path] = summary_of(model) | {"recovered": True}
    while waiting:
        # Parents come first, also where copying the store has changed the files' dates.
        ids = [summary["id"] for summary in waiting.values()]
        path = min(waiting, key=lambda p: waiting[p]["parent"] in ids)
        summary = waiting.pop(path)
        is_learned = summary["made_by"] in ("learn", "edit")
        earlier = (v for v in versions.all() if v.id == summary["parent"] and not v.is_export)
        parent = next((v for v in earlier if is_learned or v.has_learned), None)
        created = path.stat().st_mtime
        found.append(
            versions.register(
                path, summary["id"], summary, parent, same_family=is_learned, created=created
            )
        )
    return found


def _unopenable_live(path: Path, error: OpenSetError) -> OpenSetError:
    return OpenSetError(
        f"the store's live version does not open: {error}. Put a backup in its place, or move "
        f"{path.parent} out of the store to go on without that version"
    )


def first_live(model: EvaluableModel, store: Store, device: str, *, insist: bool) -> LiveModel:
    """With `insist`, a changed model goes live in any case, since `review` learns at its end."""
    versions = store.versions
    # Where the choice is lost, the latest version that has learned is the best guess.
    learned = [version for version in versions.all() if version.has_learned]
    last = versions.chosen("live") or (learned[-1] if learned else None)
    given = versions.find(model)
    is_changed = given is None or given != versions.chosen("given")
    if last and given and not versions.chosen("given"):
        is_changed = given not in versions.lineage(last)
    # The live version's copy, export or child has all that the live version learned.
    is_descendant = last is not None and last.id in (model.id, model.history.parent)
    if given is None:
        parent = last if last and last.has_learned and is_descendant else None
        given = versions.add(model, summary_of(model), parent=parent)

    def opened(version: Version) -> LiveModel:
        try:
            live = LiveModel(version, model if version == given else versions.load(version, device))
        except OpenSetError as error:
            raise _unopenable_live(versions.path(version), error) from error
        versions.correct_learned(version, live.model.classes)
        return live

    if last is None or (is_changed and (insist or is_descendant or not last.has_learned)):
        live = opened(given)
    else:
        live = opened(last)
        if is_changed and (caught_up := _learn_again(live, given, model, store, device)):
            live = opened(caught_up)
    versions.choose(live=live.version, given=given)
    _report(live, given, model, versions)
    return live


def _learn_again(
    live: LiveModel, given: Version, model: EvaluableModel, store: Store, device: str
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


def _report(live: LiveModel, given: Version, model: EvaluableModel, versions: Versions) -> None:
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

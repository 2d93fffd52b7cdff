"""The choice among the modes, within a time budget, and the words that explain it."""

import logging
import time
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from openset.backbones.families import find_architecture
from openset.choosing import auto
from openset.choosing.search import SearchTuning
from openset.config.schema import AUTO_BACKBONE, JOINED, SMALL_RESNET, Config
from openset.data.sample import Array
from openset.data.splits import Role
from openset.model.file import RECORD_KEY
from openset.planning.preparing import Planned, Run, plan_run, run_of
from openset.planning.settings import resolve_config
from openset.runtime.messages import counted, duration, log, percent, quiet, without_repeats
from openset.runtime.processes import Processes
from openset.stages.stage import Task
from openset.training.modes.rounds import Rounds, auroc_of
from openset.training.modes.trial import Trial


@dataclass(frozen=True)
class ModeTuning(SearchTuning):
    """The limits of the choice among backbones, checked here on the signs, ETH-80 and Grocery."""

    behind: float = 0.1  # the best mode, by so much that more rounds will not make up for it


TUNED = ModeTuning()


class Choice(NamedTuple):
    config: Config
    set_aside: set[int] | None = None  # hashes of the examples that no trial has seen
    planned: Planned | None = None  # where the choice is the frozen run that it began with


class Tried(NamedTuple):
    config: Config
    placements: list[Array]  # of each round that it had


def prepare_best_mode(
    data: Any, settings: dict[str, Any], device: torch.device, interrupted: Mapping[str, Any] | None
) -> Run:
    """`interrupted` is the checkpoint of a run that is resumed, whose choice stands."""
    with without_repeats():
        if interrupted:
            earlier = interrupted[RECORD_KEY]["config"]
            choice = Choice(config_for(settings, earlier["mode"], earlier["backbone"]))
        else:
            choice = choose_mode(data, settings, device)
        planned = choice.planned
        run = run_of(planned or plan_run(data, choice.config, None, None, device, choice.set_aside))
    history = run.model.history
    history.mode_chosen, history.backbone_chosen = True, settings.get("backbone") == AUTO_BACKBONE
    return run


def choose_mode(data: Any, settings: dict[str, Any], device: torch.device) -> Choice:
    """`settings` are the user's, with `mode: auto`."""
    start, given = time.monotonic(), resolve_config([settings], None, None)
    if given.backbone != AUTO_BACKBONE and not _has_weights(given):
        log.info("Choosing mode scratch, since %s has no pretrained weights.", given.backbone)
        return Choice(config_for(settings, "scratch", given.backbone))

    frozen = plan_run(data, config_for(settings, "frozen", given.backbone), None, None, device)
    plan, kept = frozen.plan, config_for(settings, "frozen", frozen.config.backbone)
    aside = {plan.samples[row].digests[0] for row in (plan.roles == Role.SET_ASIDE).nonzero()[0]}
    if not (rounds := Rounds(plan, given.seed)).drawn:
        log.warning("Keeping mode frozen: there are too few examples or classes to try others.")
        return Choice(kept, planned=frozen)
    baseline = Processes.current().run_on_first(lambda: _frozen_placements(frozen, rounds))
    if auroc_of(baseline) > TUNED.no_room:
        auroc = percent(auroc_of(baseline))
        log.info("Keeping mode frozen: its AUROC of %s leaves no room for a clear gain.", auroc)
        return Choice(kept, planned=frozen)

    # The small network comes first, since it also predicts many times faster.
    rivals = [config_for(settings, "scratch", SMALL_RESNET)]
    if JOINED not in (tuned := given.backbone):  # fine-tuning two networks would take too long
        tuned = auto.SHORT_LIST[0] if tuned == AUTO_BACKBONE else tuned
        rivals.append(config_for(settings, "finetune", tuned))
    trials = [Trial(config, frozen, rounds) for config in rivals]
    left = given.time_budget and 60 * given.time_budget - (time.monotonic() - start)
    affordable = Processes.current().run_on_first(lambda: _affordable(trials, left))
    placements = _try([trials[index] for index in affordable], rounds, baseline)
    tried = [Tried(trial.config, own) for trial, own in placements.items()]
    winner = best_of([first := Tried(kept, baseline), *tried], rounds)
    log.info("%s", _conclusion(first, tried, winner, rounds))
    return Choice(winner.config, aside, frozen if winner is first else None)


def config_for(settings: dict[str, Any], mode: str | None, backbone: str) -> Config:
    """As if the user had named that mode and backbone."""
    named = {"mode": mode, "backbone": backbone, "time_budget": None}
    return resolve_config(
        [settings, named, {"weights": None} if mode == "scratch" else {}], None, None
    )


def best_of(candidates: list[Tried], rounds: Rounds) -> Tried:
    """A later one must clearly beat both the first and the best so far."""

    def beats(ours: Tried, theirs: Tried) -> bool:
        gain = rounds.gain(ours.placements, theirs.placements)
        missing = 1 - auroc_of(theirs.placements)
        return gain.mean > max(TUNED.gain_needed(missing), gain.error)

    best = first = candidates[0]
    for candidate in candidates[1:]:
        best = candidate if beats(candidate, first) and beats(candidate, best) else best
    return best


def _has_weights(config: Config) -> bool:
    return bool(config.weights) or find_architecture(config).has_published_weights


def _frozen_placements(frozen: Planned, rounds: Rounds) -> list[Array]:
    assert frozen.embeddings is not None
    config, embeddings = frozen.config, frozen.embeddings[rounds.rows]
    published = config.threshold == "published"
    task = Task(embeddings.shape[1], len(frozen.plan.classes), False, published, config.seed)
    return [rounds.placements(one, embeddings, config, task) for one in rounds.drawn]


def _affordable(trials: list[Trial], seconds_left: float | None) -> list[int]:
    """The trials that fit in the time, together with a full run of whichever wins."""
    costs = [(trial.seconds_for_rounds(), trial.seconds_for_full_run()) for trial in trials]
    chosen, trying, training = [], 0.0, 0.0
    for index in sorted(range(len(trials)), key=lambda index: sum(costs[index])):
        rounds, full_run = costs[index]
        if seconds_left is not None and trying + rounds + max(training, full_run) > seconds_left:
            mode, needed = trials[index].config.mode, duration(rounds + full_run)
            log.warning("The time budget has no room for mode %s, which needs %s.", mode, needed)
        else:
            chosen.append(index)
            trying, training = trying + rounds, max(training, full_run)
    if chosen:
        log.info(
            "Trying %s will take %s. Training the winner will then take up to %s.",
            " and ".join(f"mode {trials[index].config.mode}" for index in chosen),
            duration(trying),
            duration(training).removeprefix("about "),
        )
    return sorted(chosen)


def _try(trials: list[Trial], rounds: Rounds, baseline: list[Array]) -> dict[Trial, list[Array]]:
    """Each trial's placements, in as many rounds as it stayed within reach of the best."""
    placements: dict[Trial, list[Array]] = {trial: [] for trial in trials}
    for number, one in enumerate(rounds.drawn, start=1):
        for trial in trials:
            left_out = counted(len({*rounds.labels}) - len(one.known), "class")
            details = number, len(rounds.drawn), trial.config.mode, left_out
            log.info("Round %d of %d: mode %s, with %s left out.", *details)
            with quiet(logging.ERROR):
                placements[trial].append(trial.placements(one))
        gains = [rounds.gain(placements[trial], baseline).mean for trial in trials]
        floor = max([0, *gains]) - TUNED.behind
        trials = [trial for trial, gain in zip(trials, gains, strict=True) if gain > floor]
    return placements


def _conclusion(frozen: Tried, others: list[Tried], winner: Tried, rounds: Rounds) -> str:
    if not others:
        return "Keeping mode frozen: no other was tried."
    lines = [
        f"With known classes passing for unknown ones, {frozen.config.backbone} (frozen) has an "
        f"AUROC of {percent(auroc_of(frozen.placements))}."
    ]
    for config, placements in others:
        gain, error = rounds.gain(placements, frozen.placements)
        points = f"{100 * gain:+.1f} ± {100 * error:.1f} points"
        lines.append(f"  {config.backbone} ({config.mode}): {points}")
    lines.append(
        "Keeping mode frozen: no other is clearly better."
        if winner is frozen
        else f"Choosing mode {winner.config.mode}, with {winner.config.backbone}: its gain is "
        "beyond the noise, and no slower network is clearly better."
    )
    return "\n".join(lines)

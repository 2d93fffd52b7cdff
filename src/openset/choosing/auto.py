"""`--backbone auto`: keeps the default backbone, unless another one clearly does better."""

from openset.choosing.search import TUNED, BackboneSearch, Candidate, best_of
from openset.config.schema import DEFAULT_BACKBONE, EARLIER, JOINED
from openset.errors import OpenSetError
from openset.runtime.messages import log, percent

# The default, then the others from the fastest.
SHORT_LIST = [
    DEFAULT_BACKBONE,
    DEFAULT_BACKBONE + EARLIER,
    "siglip2",
    DEFAULT_BACKBONE + EARLIER + JOINED + "siglip2",
]


def choose_backbone(search: BackboneSearch, *, frozen: bool) -> str:
    """Joined networks are for a run that is `frozen`: fine-tuning two would take too long."""
    default, *others = (name for name in SHORT_LIST if frozen or JOINED not in name)
    if not search.rounds:
        log.warning("Keeping %s: there are too few examples or classes to try others.", default)
        return default
    candidates = [search.evaluate(default)]
    if candidates[0].outcome.auroc > TUNED.no_room:
        auroc = percent(candidates[0].outcome.auroc)
        log.info("Keeping %s: its AUROC of %s leaves no room for a clear gain.", default, auroc)
        return default
    missing: set[str] = set()
    at_first = search.screen(default)
    for name in others:
        if not missing.isdisjoint(name.split(JOINED)):
            continue
        try:
            look = search.screen(name)
            if look and at_first and look.gain_over(at_first)[0] < -TUNED.behind:
                log.info(
                    "It is clearly behind, so it goes no further:\n%s", _against(at_first, look)
                )
            else:
                candidates.append(search.evaluate(name))
        except OpenSetError as error:
            log.warning("Going on without %s: %s", name, error)
            missing.add(name)
    log.info("%s", conclusion(candidates))
    return best_of(candidates).backbone


def conclusion(candidates: list[Candidate]) -> str:
    """Which backbone won, by how much, and at what cost."""
    first, winner = candidates[0], best_of(candidates)
    lines = [
        f"With known classes passing for unknown ones, {first.backbone} has an AUROC of "
        f"{percent(first.outcome.auroc)}.",
        *(_against(first, candidate) for candidate in candidates[1:]),
        f"Keeping {first.backbone}: no other is clearly better."
        if winner is first
        else f"Choosing {winner.backbone}.",
    ]
    return "\n".join(lines)


def _against(first: Candidate, candidate: Candidate) -> str:
    gain, error = candidate.gain_over(first)
    times = first.images_per_second / candidate.images_per_second
    return (
        f"  {candidate.backbone}: {100 * gain:+.1f} ± {100 * error:.1f} points, "
        f"and takes {times:.1f} times as long"
    )

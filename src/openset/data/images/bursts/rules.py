"""The constants of the search for bursts."""

from dataclasses import dataclass


@dataclass(frozen=True)
class BurstRules:
    """The limits that decide which images of a class form a burst.

    The cuts of short bursts and the second search were chosen on held-out objects of ETH-80's
    training folder and on synthetic bursts, and checked on Grocery and on independent images.
    `steady_change` was chosen on two clips, Grocery, the signs and ETH-80. For the other values,
    no choosing data is on record: they are judgements.
    """

    usual_cut: float = 0.5  # the value of `burst_cut` for which all these values hold
    second_search_share: float = 0.75  # of the rows; with so many in bursts, the search repeats
    spectrum_power: float = 0.75  # below 1, so that fine detail counts beside coarse shapes
    max_share: float = 0.7  # of its class, for one burst; more would leave too little to fit

    # Short bursts
    neighbours: int = 10  # the k of the radius
    min_neighbourhoods: int = 3  # in a class, or the k-th neighbour could lie in another mode
    min_rows: int = 6  # two for each of those
    # The cut at each looseness: of clear bursts, of blurred bursts, and of independent images.
    looseness: tuple[float, ...] = (0.15, 0.35, 0.48, 0.60)
    cuts: tuple[float, ...] = (0.7, 0.85, 0.85, 0.5)
    prior_rows: int = 100  # the weight of the looseness of all data, since a class's own is noisy

    # Long bursts
    min_long: int = 9  # frames
    min_gap: float = 1.3  # a quick first test: the distance to the next cluster over that within
    min_isolation: float = 0.9
    neutral_isolation: float = 0.8  # at which a cluster has no merit
    edge: float = 0.1  # a quantile, since the middle of any dense patch is far from outsiders
    min_pixel_isolation: float = 1.5
    pixel_neighbours: int = 5
    max_modes: int = 3  # so few clusters that fill a class, but for strays, may be its modes
    stray_share: float = 0.1
    max_rest_looseness: float = 0.42
    tripod_isolation: float = 100  # only shots from a tripod are so isolated, and no mode is
    max_tripod_share: float = 0.85

    # Videos
    min_frames: int = 15  # by chance, so long a run of neighbours is rarer than one in a thousand
    video_neighbours: int = 7
    no_tie: float = 0.999  # a tie with the radius is no evidence
    video_parts: int = 5  # into which a video over `max_share` is cut
    # In grey levels between the thumbnails of successive files. Two clips at 1 to 12 frames a
    # second had medians of 0.2 to 8, and each class of the three data sets had 15 or more.
    steady_change: float = 10
    lags: tuple[int, ...] = (1, 2, 3)
    max_nearer: float = 0.2  # the share of a run that is nearer than the next file; 0.5 by chance


RULES = BurstRules()

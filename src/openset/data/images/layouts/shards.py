"""Parquet files such as `data/train-00000-of-00004.parquet` or `train/0000.parquet`."""

import re
from collections.abc import Sequence
from dataclasses import replace

from openset.data.archives import File
from openset.data.images.layouts.finding import Finder
from openset.data.images.layouts.lists import Listing, read_list
from openset.data.images.layouts.parts import Kind, part_named
from openset.data.images.layouts.portions import Portion, finder_for, split_list
from openset.data.sources import Data

_SHARD_NUMBER = re.compile(r"\d+(-of-\d+.*)?$")


def part_of(shard: File, root: File) -> Kind | None:
    """By its name, or else by a folder's."""
    named = part_named(_SHARD_NUMBER.sub("", shard.stem))
    folders = Finder(root.parent).parts_above(shard.parent)
    return named[0] if named else next(reversed(folders), None)


def read_shards(shards: Sequence[File], root: File, data: Data) -> list[Portion]:
    """Files whose names differ only in their number are one portion."""
    joined: dict[tuple[str, Kind | None], Portion] = {}
    for shard in shards:
        table = Listing.from_file(shard, finder_for(shard.parent, data), data)
        if not len(table):
            continue
        origin = str(shard.parent / (_SHARD_NUMBER.sub("*", shard.stem) + shard.suffix))
        samples = read_list(table, data, labelled=True)
        for portion in split_list(table, samples, [part_of(shard, root)] * len(samples)):
            blank = replace(portion, origin=origin, samples=[])
            joined.setdefault((origin, portion.kind), blank).samples += portion.samples
    return list(joined.values())

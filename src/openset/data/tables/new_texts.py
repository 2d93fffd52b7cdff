"""Learns the texts that later examples bring. Until then, all new texts share one encoding."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from openset.data.sample import Checked
from openset.data.tables.columns import Column
from openset.data.tables.rows import encode_rows
from openset.runtime.messages import listing, log


def learn_texts(old: Sequence[Column], samples: Sequence[Checked]) -> list[Column]:
    """The columns with the samples' new texts. The samples are encoded again, in place."""
    by_table = defaultdict(list)
    for one in samples:
        by_table[id(one.sample.source.cells)].append(one)
    tables = [
        (part[0].sample.source.cells, [one.sample.source.number for one in part], part)
        for part in by_table.values()
    ]
    columns = list(old)
    for index, column in enumerate(old):
        if column.categories:
            texts = np.concatenate([cells[index][numbers] for cells, numbers, _ in tables])
            columns[index] = column.having_learned(texts[column.are_new(texts)])
            if added := columns[index].known_texts[len(column.known_texts) :]:
                log.info("The column %r now also knows %s.", column.name, listing(map(repr, added)))
    if columns == list(old):
        return columns
    for cells, numbers, part in tables:
        # Two spellings of one meaning were read as two texts.
        same = (c.as_known(v) if c.categories else v for c, v in zip(columns, cells, strict=True))
        for one, vector in zip(part, encode_rows(columns, [*same])[numbers], strict=True):
            one.sample = replace(one.sample, source=replace(one.sample.source, vector=vector))
    return columns

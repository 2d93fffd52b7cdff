"""Reads the CSV of class descriptions, and turns it into one vector per class."""

from collections.abc import Sequence
from dataclasses import dataclass
from importlib.util import find_spec
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from torch import Tensor

from openset.data.names import clean, folded, is_negative, match_classes
from openset.data.sheets import Sheet, open_sheet
from openset.data.tables.numbers import decimal_mark, is_missing_text, parse_number
from openset.errors import OpenSetError
from openset.runtime.messages import listing, silenced
from openset.stages.geometry import unit

MAX_CLASSES = 2000


@dataclass
class Descriptions:
    """By class name, in the model's spelling: a text, or numeric attributes."""

    texts: dict[str, str]
    attributes: dict[str, list[float]]

    @property
    def names(self) -> list[str]:
        return [*self.texts, *self.attributes]

    def vectors(self, names: Sequence[str], encoder: str) -> Tensor:
        """Centred and of unit length, in as few dimensions as hold them exactly."""
        if self.texts:
            # The name often says most and would be lost in the text, so it is encoded apart.
            titles = [f"a photo of {name.replace('_', ' ').replace('-', ' ')}" for name in names]
            encoded = _encode([*titles, *(self.texts[name] for name in names)], encoder)
            vectors = unit(encoded.view(2, len(names), -1).sum(0))
        else:
            vectors = torch.tensor([self.attributes[name] for name in names])
            vectors /= vectors.std(0).clamp_min(1e-9)
        vectors = unit(vectors - vectors.mean(0))
        basis: Tensor = torch.linalg.svd(vectors, full_matrices=False).Vh
        return vectors @ basis.T


def read_descriptions(
    path: Path, classes: Sequence[str], distinct: Sequence[str], catch_all: str | None = None
) -> Descriptions:
    """Every one of `classes` must be there, once."""
    if not path.is_file():
        raise OpenSetError(f"there is no file {path}")
    table = open_sheet(path, ["class"])
    name_column, text_column = table.find("class") or 0, table.find("description")
    rows = list(islice(table.rows(), MAX_CLASSES + 1))
    if len(rows) > MAX_CLASSES:
        raise OpenSetError(f"{path} describes over {MAX_CLASSES:,} classes, which is the limit")
    written = [clean(cells[name_column]) for _, cells in rows]
    matches = match_classes(written, classes, distinct=distinct)
    names = [classes[matches[name]] if name in matches else name for name in written]

    lines: dict[str, list[int]] = {}
    for name, (line, cells) in zip(names, rows, strict=True):
        if not name or is_negative(name, catch_all):
            raise OpenSetError(f"{path}, line {line}: {name!r} cannot be the name of a class")
        if text_column is not None and is_missing_text(cells[text_column]):
            raise OpenSetError(f"{path}, line {line}: {name!r} has no description")
        lines.setdefault(name if name in classes else folded(name), []).append(line)
    if twice := [
        f"{name!r} (lines {listing(found)})" for name, found in lines.items() if found[1:]
    ]:
        raise OpenSetError(f"{path} describes classes more than once: {listing(twice)}")
    if missing := [name for name in classes if name not in lines]:
        raise OpenSetError(f"{path} must also describe the model's classes {listing(missing, 20)}")

    if text_column is not None:
        texts = {name: cells[text_column] for name, (_, cells) in zip(names, rows, strict=True)}
        return Descriptions(texts, {})
    return Descriptions({}, dict(zip(names, _attributes(table, rows, name_column), strict=True)))


def _attributes(
    table: Sheet, rows: list[tuple[int, list[str]]], name_column: int
) -> list[list[float]]:
    # A column without a header is a row number.
    columns = [index for index, name in enumerate(table.columns) if name and index != name_column]
    if not columns:
        raise OpenSetError(f"{table.path} needs a description column, or columns of numbers")
    mark = decimal_mark((cells[column] for _, cells in rows for column in columns), table.delimiter)

    def number(line: int, cells: list[str], column: int) -> float:
        try:
            if np.isnan(value := parse_number(cells[column], mark)):
                raise ValueError("the value is missing")
        except ValueError as error:
            raise OpenSetError(
                f"{table.path}, line {line} ({cells[name_column]!r}), "
                f"column {table.columns[column]!r}: {error}. "
                "Without a description column, every column must hold numbers"
            ) from None
        return value

    values = [[number(line, cells, column) for column in columns] for line, cells in rows]
    # Yes-or-no attributes can add up by chance.
    if len(values) > 3 and max(values[-1]) > 1 and np.allclose(np.sum(values[:-1], 0), values[-1]):
        line, cells = rows[-1]
        raise OpenSetError(
            f"{table.path}, line {line} ({cells[name_column]!r}) is the total of the rows "
            "above it, not a class; delete it"
        )
    return values


def _encode(texts: list[str], encoder: str) -> Tensor:
    if not find_spec("sentence_transformers"):
        raise OpenSetError('text needs a sentence encoder; run pip install ".[text]"')
    with silenced("sentence_transformers", "transformers", "huggingface_hub"):
        from sentence_transformers import SentenceTransformer

        try:
            network = SentenceTransformer(encoder, device="cpu")
        except Exception as error:  # each hub client has its own errors
            cause = str(error).strip().partition("\n")[0]
            raise OpenSetError(
                f"could not load the text encoder {encoder} ({cause}); run once with a network "
                "connection, or name a folder with --set describe.encoder=FOLDER"
            ) from error
        vectors = network.encode(texts, normalize_embeddings=True, show_progress_bar=False)
        return torch.tensor(vectors)

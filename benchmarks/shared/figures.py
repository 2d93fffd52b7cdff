"""The file of figures, and the Markdown tables that are made from it.

A page holds a table between `<!-- figures: NAME -->` and `<!-- end -->`. The longer marker
`<!-- figures: NAME | ROW; ROW | COLUMN; COLUMN -->` gives an excerpt without the method.
"""

import json
import re
import textwrap
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import TypedDict

REPOSITORY = Path(__file__).parents[2]
FILE = REPOSITORY / "benchmarks/figures.json"
PAGES = [REPOSITORY / "README.md", REPOSITORY / "docs/benchmarks.md"]
MARKED = re.compile(r"<!-- figures: ([^\n]*) -->\n.*?<!-- end -->", re.DOTALL)

Row = dict[str, str | float]
GatheredRow = dict[str, str | list[float]]  # with the value of each split


class Table(TypedDict):
    method: str
    code: str
    machine: str
    date: str
    rows: list[GatheredRow]


def load() -> dict[str, Table]:
    return dict(json.loads(FILE.read_text("utf-8")))


def save(tables: Mapping[str, Table]) -> None:
    """A row takes one line, so that a diff shows which figures moved."""
    text = json.dumps(tables, indent=1, ensure_ascii=False, allow_nan=False)
    text = re.sub(r"(?<=[\[{])\n {4,}|\n {3,}(?=[\]}])", "", text)
    FILE.write_text(re.sub(r"\n {4,}", " ", text) + "\n", "utf-8")


def gather(rows: Iterable[Row]) -> list[GatheredRow]:
    """Join the rows that have the same strings."""
    labelled: dict[tuple[tuple[str, str], ...], dict[str, list[float]]] = {}
    for row in rows:
        labels = tuple((column, x) for column, x in row.items() if isinstance(x, str))
        values = labelled.setdefault(labels, {})
        for column, value in row.items():
            if not isinstance(value, str):
                values.setdefault(column, []).append(round(value, 3))
    return [{**dict(labels), **values} for labels, values in labelled.items()]


def markdown(name: str, table: Table) -> str:
    columns = list(dict.fromkeys(column for row in table["rows"] for column in row))
    source = f"Benchmark `{name}`: {table['code']}; {table['machine']}; {table['date']}."
    method = textwrap.fill(table["method"], 120, break_on_hyphens=False)
    return f"{method}\n\n{_grid(table['rows'], columns)}\n\n<sub>{source}</sub>"


def with_tables(page: str, tables: Mapping[str, Table]) -> str:
    def rewrite(marked: re.Match[str]) -> str:
        name, *excerpt = marked[1].split(" | ")
        if excerpt:
            labels, columns = (names.split("; ") for names in excerpt)
            rows = {str(row[columns[0]]): row for row in tables[name]["rows"]}
            text = _grid([rows[label] for label in labels], columns)
        else:
            text = markdown(name, tables[name])
        return f"<!-- figures: {marked[1]} -->\n{text}\n\n<!-- end -->"

    return MARKED.sub(rewrite, page)


def _grid(rows: Iterable[GatheredRow], columns: Sequence[str]) -> str:
    lines = [columns, ["---"] * len(columns)]
    lines += [[cell(column, row.get(column, "")) for column in columns] for row in rows]
    return "\n".join(f"| {' | '.join(cells)} |" for cells in lines)


def cell(column: str, values: str | list[float]) -> str:
    if isinstance(values, str):
        return values
    is_count = len(set(values)) == 1 and isinstance(values[0], int)
    spread = f" ± {stdev(values):.1f}" if column == "AUROC" and len(values) > 1 else ""
    return f"{fmean(values):z,.{0 if is_count else 1}f}{spread}"

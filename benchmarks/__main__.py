"""Run benchmarks, record their figures in figures.json, and rewrite the tables of the docs."""

import argparse
import inspect
import pkgutil
import sys
from datetime import date
from pathlib import Path
from typing import Any

from benchmarks import BENCHMARKS
from benchmarks.shared import figures


def benchmark_named(name: str) -> Any:
    return pkgutil.resolve_name(f"benchmarks.{BENCHMARKS[name]}")


def run(name: str, root: Path, max_splits: int | None) -> None:
    # These import torch, which rewriting the tables does not need.
    from benchmarks.shared.data import Setup
    from benchmarks.shared.internals import keep_freed_memory
    from benchmarks.shared.timing import code_version, machine

    keep_freed_memory()  # as the command line does
    benchmark, rows = benchmark_named(name), []
    for row in benchmark(Setup(root.absolute(), max_splits)):
        print(row, file=sys.stderr, flush=True)
        rows.append(row)
    method = " ".join(inspect.cleandoc(benchmark.__doc__).split())
    table = figures.Table(
        method=method,
        code=code_version(),
        machine=machine(),
        date=str(date.today()),
        rows=figures.gather(rows),
    )
    print(figures.markdown(name, table), flush=True)
    if max_splits is None:
        figures.save(figures.load() | {name: table})


def main(argv: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    parser.add_argument(
        "names",
        nargs="+",
        choices=[*BENCHMARKS, "tables"],
        metavar="NAME",
        help=f"one of {', '.join(BENCHMARKS)}; or tables, which only rewrites the docs",
    )
    parser.add_argument("--root", type=Path, default="data", help="the folder of the data sets")
    parser.add_argument(
        "--splits", type=int, help="a trial on so many splits, which is not recorded"
    )
    arguments = parser.parse_args(argv)
    if arguments.splits is not None and arguments.splits < 1:
        parser.error("--splits is at least 1")
    for name in arguments.names:
        if name != "tables":
            run(name, arguments.root, arguments.splits)
        for page in figures.PAGES:
            text = figures.with_tables(page.read_text("utf-8"), figures.load())
            page.write_text(text, "utf-8")


if __name__ == "__main__":
    main()

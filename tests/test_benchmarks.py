import ast
import re

import pytest

from benchmarks import BENCHMARKS
from benchmarks.__main__ import main
from benchmarks.shared import figures

SOURCE = {"method": "How.", "code": "release 1", "machine": "a CPU", "date": "2027-01-01"}


@pytest.mark.parametrize("page", figures.PAGES, ids=lambda page: page.name)
def test_the_docs_show_the_recorded_figures(page):
    text = page.read_text("utf-8")
    assert figures.MARKED.search(text)
    assert text == figures.with_tables(text, figures.load()), "run `python -m benchmarks tables`"


def test_every_benchmark_has_a_function_figures_and_a_table():
    shown = figures.MARKED.findall(figures.PAGES[-1].read_text("utf-8"))
    assert sorted(shown) == sorted(figures.load()) == sorted(BENCHMARKS)
    for target in BENCHMARKS.values():
        # Parsed, since some modules import the packages that they are compared with.
        module, function = target.split(":")
        tree = ast.parse(figures.FILE.with_name(f"{module}.py").read_text("utf-8"))
        assert function in {getattr(node, "name", None) for node in tree.body}


def test_the_default_model_has_the_same_figures_in_every_table():
    tables, compared = figures.load(), 0
    defaults = {row["Data"]: row for row in tables["reject-rate"]["rows"]}
    for name in ("heads", "backbones", "verdict"):
        for row in tables[name]["rows"]:
            if row.get("Method", row.get("Backbone")) in ("`blend`", "The default", None):
                for column in row.keys() & defaults[row["Data"]].keys():
                    expected = figures.cell(column, defaults[row["Data"]][column])
                    assert figures.cell(column, row[column]) == expected, (name, row["Data"])
                    compared += 1
    assert compared


def test_rows_with_the_same_labels_are_averaged():
    rows = [
        {"Data": "a", "AUROC": 80.0, "Classes": 1200},
        {"Data": "b", "AUROC": 70.0},
        {"Data": "a", "AUROC": 90.0, "Classes": 1200},
    ]
    tables = {"x": {**SOURCE, "rows": figures.gather(rows)}}
    whole = figures.with_tables("<!-- figures: x -->\nstale\n<!-- end -->", tables)
    assert "| a | 85.0 ± 7.1 | 1,200 |\n| b | 70.0 |  |" in whole
    assert "How." in whole and "a CPU" in whole and "stale" not in whole
    excerpt = figures.with_tables("<!-- figures: x | b | Data; AUROC -->\n<!-- end -->", tables)
    assert re.findall(r"^\|.*", excerpt, re.MULTILINE)[2:] == ["| b | 70.0 |"]


def test_a_run_is_recorded_and_a_trial_is_not(tmp_path, monkeypatch):
    def made_up(setup):
        """A method."""
        yield from ({"Data": "a", "Seed": seed} for seed in setup.seeds(3))

    page = tmp_path / "page.md"
    page.write_text("<!-- figures: heads -->\n<!-- end -->")
    monkeypatch.setattr(figures, "PAGES", [page])
    monkeypatch.setattr(figures, "FILE", tmp_path / "figures.json")
    monkeypatch.setattr("benchmarks.__main__.benchmark_named", lambda name: made_up)
    monkeypatch.setattr("benchmarks.shared.internals.keep_freed_memory", lambda: None)
    figures.save({"other": {**SOURCE, "rows": []}})

    main(["heads"])
    main(["heads", "--splits", "1"])

    assert figures.load()["other"] == {**SOURCE, "rows": []}
    assert figures.load()["heads"]["rows"] == [{"Data": "a", "Seed": [0, 1, 2]}]
    assert "A method." in page.read_text("utf-8") and "| a | 1.0 |" in page.read_text("utf-8")

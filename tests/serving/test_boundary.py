"""Only the store knows its database, and each of its items has one state."""

import ast
import re
import sqlite3
from contextlib import closing
from itertools import product

from support import ROOT

from openset.serving.store.items import State, is_in

SERVING = ROOT / "src/openset/serving"
SQL = re.compile(r"\b(SELECT|INSERT|UPDATE|DELETE|REPLACE|PRAGMA|WHERE|IS NULL)\b")
PRIVATE = {"sqlite3", "Database", "_database", "is_in", "learned_by", "skipped_by", "among"}


def database_uses(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        yield from PRIVATE & {getattr(node, field, None) for field in ("name", "module", "attr")}
        if isinstance(node, ast.Constant) and isinstance(node.value, str):
            yield from SQL.findall(node.value)


def test_no_sql_lies_outside_the_store():
    users = {path for path in SERVING.rglob("*.py") if any(database_uses(path))}
    assert SERVING / "store/rejects.py" in users
    assert [path.name for path in users if SERVING / "store" not in path.parents] == []


def test_every_row_is_in_exactly_one_state():
    rows = list(product([None, "name", "reject", "discard"], [0, 1], [0, 1], [0, 1]))
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute("CREATE TABLE items (decision, pinned, settled, is_check)")
        database.executemany("INSERT INTO items VALUES (?, ?, ?, ?)", rows)
        states = " + ".join(is_in(state) for state in State)
        found = database.execute(f"SELECT {states}, {is_in(State.ANY)} FROM items").fetchall()
    assert found == [(1, 1)] * len(rows)

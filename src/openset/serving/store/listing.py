"""The queue as the page shows it."""

from typing import Any, Literal

from openset.serving.store.database import STRAYS, UNSORTED, WAITING, Database
from openset.serving.store.decisions import TOKEN
from openset.serving.store.versions import Version, learned_by, skipped_by

_ITEM = "number, digest, name, cluster"
# What does not wait is in one of these groups. The live version has an answer for the last.
Group = Literal["name", "reject", "discard", "answered"]
_GROUP = "coalesce(decision, CASE WHEN settled THEN 'answered' END)"
_SHEET = 12
_DECIDED_SHEET = 4


def clusters(database: Database, most: int) -> dict[str, Any]:
    """The largest clusters, then the strays and what is not sorted yet."""
    with database.lock:
        found = database.rows(
            f"SELECT cluster AS number, count(*) AS size, {TOKEN} AS token FROM items "
            f"WHERE {WAITING} GROUP BY cluster ORDER BY size DESC, cluster"
        )
        real = [row for row in found if row["number"] > 0]
        others = [row for number in (STRAYS, UNSORTED) for row in found if row["number"] == number]
        return {
            "n_clusters": len(real),
            "unsorted": sum(row["size"] for row in found if row["number"] == UNSORTED),
            "clusters": [
                {**row, **_details(database, row["number"])} for row in (*real[:most], *others)
            ],
        }


def members(database: Database, cluster: int, start: int, count: int) -> list[dict[str, Any]]:
    """From the most typical."""
    query = f"SELECT {_ITEM} FROM items WHERE cluster = ? AND {WAITING} ORDER BY position, number"
    return [dict(row) for row in database.rows(f"{query} LIMIT ? OFFSET ?", cluster, count, start)]


def decided(database: Database, live: Version) -> list[dict[str, Any]]:
    """All that does not wait, by group and name, with what the live version has made of it."""
    groups = database.rows(
        f"SELECT {_GROUP} AS decision, label, count(*) AS size, {TOKEN} AS token, "
        f"sum({learned_by(live)}) AS learned, count({skipped_by(live)}) AS skipped, "
        f"group_concat(DISTINCT {skipped_by(live)}) AS reasons, group_concat(digest) AS digests "
        f"FROM items WHERE NOT ({WAITING}) GROUP BY 1, label "
        f"ORDER BY {_GROUP} = 'answered', {_GROUP} != 'name', label"
    )
    return [
        {**row, "digests": row["digests"].split(",", _DECIDED_SHEET)[:_DECIDED_SHEET]}
        for row in groups
    ]


def group_members(database: Database, group: Group, label: str | None) -> list[dict[str, Any]]:
    query = f"SELECT {_ITEM} FROM items WHERE {_GROUP} = ? AND label IS ? ORDER BY number"
    return [dict(row) for row in database.rows(query, group, label)]


def group_token(database: Database, group: Group, label: str | None) -> str | None:
    query = f"SELECT {TOKEN} FROM items WHERE {_GROUP} = ? AND label IS ?"
    token: str | None = database.value(query, group, label)
    return token


def _details(database: Database, cluster: int) -> dict[str, Any]:
    """The sheet runs from the most typical to the least, so that a mixed cluster shows as one."""
    waiting = f"FROM items WHERE cluster = ? AND {WAITING}"
    rows = database.rows(f"SELECT {_ITEM} {waiting} ORDER BY position, number", cluster)
    count = min(_SHEET, len(rows))
    sheet = [rows[step * (len(rows) - 1) // max(count - 1, 1)] for step in range(count)]
    query = (
        f"SELECT nearest, count(*) AS votes {waiting} GROUP BY nearest ORDER BY votes DESC LIMIT 1"
    )
    ((nearest, votes),) = database.rows(query, cluster)
    return {
        "sheet": [dict(row) for row in sheet],
        "nearest": nearest,
        "nearest_share": votes / len(rows),
        "suggested": database.value("SELECT suggested FROM clusters WHERE number = ?", cluster),
    }

"""Paging through the `select()` that a source returned, by its first column."""

from collections.abc import Iterator
from typing import Any

from sqlalchemy import GenerativeSelect, select
from sqlalchemy.orm import Session

from cronfan.errors import InvalidItem
from cronfan.sources import Item


def is_query(value: object) -> bool:
    return isinstance(value, GenerativeSelect)


def page_through(session: Session, query: Any, after: Any, page_size: int, *, grouped: bool = False) -> Iterator[Item]:
    """With `grouped`, a column named `group` gives each item its group."""
    _check(query)
    rows = query.subquery()
    key = rows.c[0]
    # A comparison is never true for NULL, so the pages would pass over such a row without a word.
    if session.execute(select(key).where(key.is_(None)).limit(1)).first():
        raise InvalidItem(f"the source's first column, {key.name}, is NULL in some row")
    while True:
        page = select(rows).order_by(key).limit(page_size + 1)
        # Pages overlap by one key. That shows a key that repeats across them, and keeps those that
        # the column's collation calls equal, such as jose and JOSE.
        result = session.execute(page if after is None else page.where(key >= after))
        names, found = list(result.keys()), result.all()
        session.rollback()
        seen = set()
        for row in found:
            if row[0] in seen:
                raise InvalidItem(f"the source's first column, {key.name}, repeats the key {row[0]!r:.60}")
            seen.add(row[0])
        for row in found:
            if row[0] != after:
                payload = dict(zip(names, row, strict=True))
                yield Item(row[0], payload, group=payload.get("group") if grouped else None)
        if len(found) <= page_size:
            return
        if found[-1][0] == after:
            raise InvalidItem(f"the collation of {key.name} makes more than a page of keys equal")
        after = found[-1][0]


def _check(query: Any) -> None:
    if query._order_by_clauses:
        raise InvalidItem("a source's select() cannot have ORDER BY: cronfan orders it by its first column")
    if query._has_row_limiting_clause:
        raise InvalidItem("a source's select() cannot have LIMIT or OFFSET: cronfan pages it")
    for column in getattr(query, "column_descriptions", ()):
        if column.get("entity") is not None and column["expr"] is column["entity"]:
            name = column["name"] or "Model"
            raise InvalidItem(f"a source selects columns, not whole entities: write select({name}.id, ...)")

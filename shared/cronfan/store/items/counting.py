"""Counts that may stop early, for a first answer that takes the same time however many items there are."""

from typing import Any

from sqlalchemy import case, select

from cronfan.model.caps import AtLeast, Cap
from cronfan.store.schema.tables import items


def in_index_order(*columns: Any) -> Any:
    """The order leaves the index by state as the only cheap way to the first rows."""
    return select(*columns).order_by(items.c.job, items.c.state, items.c.run_id, items.c.id)


def item_beyond(cap: Cap, *where: Any) -> Any:
    """The id of a matching item beyond the cap, or NULL."""
    return in_index_order(items.c.id).where(*where).offset(cap.most).limit(1).scalar_subquery()


def figure(aggregate: Any, cap: Cap | None, *where: Any) -> Any:
    """The aggregate of the matching items, or NULL if they are more than the cap."""
    exact = select(aggregate).select_from(items).where(*where).scalar_subquery()
    return exact if cap is None else case((item_beyond(cap, *where).is_(None), exact))


def read_count(value: int | None, cap: Cap | None) -> int:
    """What `figure` gave for a count."""
    if cap is None or value is not None:
        return value or 0
    cap.reached = True
    return AtLeast(cap.most)

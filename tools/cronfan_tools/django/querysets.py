"""Paging through the QuerySet that a source returned, by primary key."""

from collections.abc import Iterator
from typing import Any

from django.db.models import F
from django.db.models.query import FlatValuesListIterable, ModelIterable, ValuesIterable

from cronfan import InvalidItem, Item

_KEY = "cronfan_key"


def page_through(queryset: Any, after: Any, page_size: int, *, grouped: bool) -> Iterator[Item]:
    """With `grouped`, a value named `group` gives each item its group."""
    if queryset.query.is_sliced or queryset.query.combinator:
        raise InvalidItem("a source's QuerySet cannot be sliced or combined: cronfan pages it by primary key")
    ordered = queryset.order_by("pk")
    while page := _keys_and_payloads(ordered if after is None else ordered.filter(pk__gt=after), page_size):
        for after, payload in page:
            yield Item(after, payload, group=payload.get("group") if grouped and isinstance(payload, dict) else None)


def _keys_and_payloads(queryset: Any, count: int) -> list[tuple[Any, Any]]:
    if queryset._iterable_class is ModelIterable:
        return [(key, key) for key in queryset.prefetch_related(None).values_list("pk", flat=True)[:count]]
    if queryset._iterable_class is FlatValuesListIterable:
        return [(row[0], row[-1]) for row in queryset.values_list("pk", *queryset._fields)[:count]]
    if queryset._iterable_class is ValuesIterable:
        return [(row.pop(_KEY), row) for row in queryset.annotate(**{_KEY: F("pk")})[:count]]
    raise InvalidItem("a source's QuerySet gives models, values() or values_list(flat=True), but not tuples")

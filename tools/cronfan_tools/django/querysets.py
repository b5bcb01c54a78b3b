"""Paging through the QuerySet that a source returned. The pages together hold exactly the QuerySet's own rows."""

from collections.abc import Iterator
from typing import Any

from django.db.models import F
from django.db.models.expressions import Col
from django.db.models.lookups import Exact, GreaterThan, GreaterThanOrEqual, IsNull
from django.db.models.query import FlatValuesListIterable, ModelIterable, RawQuerySet, ValuesIterable

from cronfan import InvalidItem, Item

_KEY = "cronfan_key"
_AS_SUBQUERY = 'Return Model.objects.filter(pk__in=queryset.values("pk")), or yield Item(key, payload) yourself'

Row = tuple[Any, Any]
"""A key and a payload."""


def page_through(source: Any, after: Any, page_size: int, *, grouped: bool) -> Iterator[Item]:
    """With `grouped`, a value named `group` gives each item its group."""
    rows = _Rows(source)
    # A scan may have stopped between keys that the column's collation calls equal, such as jose and JOSE.
    page = rows.read(GreaterThanOrEqual, after, page_size)
    while page:
        # The page may end amid the rows of its last key.
        last = page[-1][0]
        tail = rows.read(Exact, last)
        in_tail = {key for key, _ in tail}
        for key, payload in rows.by_key([row for row in page if row[0] not in in_tail] + tail).items():
            if key != after:
                yield Item(key, payload, group=payload.get("group") if grouped and isinstance(payload, dict) else None)
        page = rows.read(GreaterThan, last, page_size)


class _Rows:
    """Rows of the model go by their primary key. Those that GROUP BY or DISTINCT merges go by their first column."""

    def __init__(self, source: Any) -> None:
        if isinstance(source, RawQuerySet):
            raise InvalidItem("cronfan cannot page a raw QuerySet. Loop over it, and yield Item(key, payload)")
        given = source.all()
        _check_shape(given)
        self._gives_dicts = given._iterable_class is ValuesIterable
        if given._iterable_class is ModelIterable:
            given = given.prefetch_related(None).values("pk")
        queryset = given.order_by()
        # Undoes reverse(), which outlasts order_by().
        queryset.query.standard_ordering = True
        queryset._iterable_class = ValuesIterable
        columns = [column for column, _, _ in _compiler(queryset).select]
        if any(column.contains_over_clause for column in columns) or queryset.query.where.contains_over_clause:
            raise InvalidItem(f"a Window in a source's QuerySet would see only one page. {_AS_SUBQUERY}")
        self._merged = _merges_rows(queryset, columns)
        if self._merged:
            self._key = columns[0]
            _check_merged(given, queryset, self._key)
        else:
            self._key, queryset = F("pk"), queryset.annotate(**{_KEY: F("pk")})
        self._queryset = queryset.order_by(self._key)

    def read(self, lookup: Any, value: Any, count: int | None = None) -> list[Row]:
        # Filtering by the column's name would join a to-many relation once more, and so multiply each sum.
        matching = self._queryset if value is None else self._queryset.filter(lookup(self._key, value))
        return [self._row(values) for values in matching[:count]]

    def by_key(self, rows: list[Row]) -> dict[Any, Any]:
        """A join repeats a row of the model, which is harmless while its values are the same."""
        payloads: dict[Any, Any] = {}
        for key, payload in rows:
            if key in payloads and (self._merged or payloads[key] != payload):
                which = "first column" if self._merged else "primary key"
                raise InvalidItem(
                    f"a source's QuerySet has several rows whose {which} is {key!r:.60}, but that is an item's key. "
                    "Give one row for each key, or yield Item(key, payload) yourself"
                )
            payloads[key] = payload
        return payloads

    def _row(self, values: dict[str, Any]) -> Row:
        first = next(iter(values.values()))
        return first if self._merged else values.pop(_KEY), values if self._gives_dicts else first


def _check_shape(queryset: Any) -> None:
    query = queryset.query
    if queryset._iterable_class not in (ModelIterable, ValuesIterable, FlatValuesListIterable):
        raise InvalidItem("a source's QuerySet gives models, values() or values_list(flat=True), but not tuples")
    if query.is_sliced:
        raise InvalidItem("a source's QuerySet cannot be sliced. Filter it, or yield Item(key, payload) yourself")
    if query.combinator:
        raise InvalidItem(f"cronfan cannot page the {query.combinator} of QuerySets. {_AS_SUBQUERY}")
    whole_rows = queryset._iterable_class is ModelIterable and {*query.distinct_fields} <= {
        "pk",
        query.get_meta().pk.name,
    }
    if query.distinct_fields and not whole_rows:
        raise InvalidItem(f"cronfan cannot page a QuerySet with distinct(*fields). {_AS_SUBQUERY}")
    if query.get_meta().is_composite_pk and queryset._iterable_class is ModelIterable:
        raise InvalidItem("a source's QuerySet cannot have a composite primary key. Yield Item(key, payload) yourself")


def _merges_rows(queryset: Any, columns: list[Any]) -> bool:
    query = queryset.query
    pk = query.clone().resolve_ref("pk")

    def has_pk(expressions: Any) -> bool:
        return any(isinstance(each, Col) and (each.alias, each.target) == (pk.alias, pk.target) for each in expressions)

    is_grouped = isinstance(query.group_by, tuple) and not has_pk(query.group_by)
    return (query.distinct or is_grouped) and not has_pk(columns)


def _check_merged(given: Any, unordered: Any, key: Any) -> None:
    what = "the first column of a grouped or distinct QuerySet is each item's key"
    if key.contains_aggregate:
        raise InvalidItem(f"{what}, so it cannot be an aggregate. Put the column that it groups by first")
    if len(_compiler(given).pre_sql_setup()[2]) != len(_compiler(unordered).pre_sql_setup()[2]):
        raise InvalidItem("the order_by() of a source's QuerySet splits its groups. Remove it: cronfan orders by key")
    # A comparison is never true for NULL, so the pages would pass over such a row without a word.
    if unordered.filter(IsNull(key, True)).exists():
        raise InvalidItem(f"{what}, but it is NULL in some row. Filter those out")


def _compiler(queryset: Any) -> Any:
    compiler = queryset.query.clone().get_compiler(queryset.db)
    compiler.setup_query()
    return compiler

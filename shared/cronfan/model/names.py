"""The names of renamed jobs. A job is stored under its first name for good, and shown under the one in use."""

from collections.abc import Mapping
from dataclasses import fields, is_dataclass, replace
from typing import Any, TypeVar, cast

from cronfan.errors import ConfigError
from cronfan.model.definition import Definition

T = TypeVar("T")

FINISH_HOOK_SUFFIX = ":on_finish"
# The fields of definitions, requests and reports, and the arguments of operations, that hold the names of jobs.
_JOB_FIELDS = frozenset(
    {"job", "jobs", "each", "after", "awaits", "awaited_by", "finish_hook", "followers", "parents", "waits_for"}
)


class NameConflict(ConfigError):
    """The code's names cannot mean the stored jobs. Trying again does not help."""


class Names:
    """`aliases` has the stored name for each later one, and `in_use` are the names to show. The last of them wins."""

    def __init__(self, aliases: Mapping[str, str] | None = None, in_use: tuple[str, ...] = ()) -> None:
        self.aliases = dict(aliases or {})
        self._stored = _with_hooks(self.aliases)
        self.renamed = frozenset(self.aliases.values())
        self._shown = _with_hooks({job: name for name in in_use if (job := self.stored(name)) in self.renamed})

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Names) and (self._stored, self._shown) == (other._stored, other._shown)

    def stored(self, name: str) -> str:
        return self._stored.get(name, name)

    def shown(self, name: str) -> str:
        """For any of a job's names."""
        stored = self._stored.get(name, name)
        return self._shown.get(stored, stored)

    def to_stored(self, value: T, field: str = "") -> T:
        """A copy with every job in it under its stored name. `field` says what the value itself is."""
        return cast(T, _renamed(value, field, self._stored)) if self._stored else value

    def to_shown(self, value: T, field: str = "") -> T:
        return cast(T, _renamed(value, field, self._shown)) if self._shown else value


def in_one_code(definitions: dict[str, Definition]) -> dict[str, Definition]:
    """The definitions, with `each` and `after` naming jobs as the code does, where they gave a `was`."""
    new_names: dict[str, str] = {}
    for name, definition in definitions.items():
        if (old := definition.was) is None:
            continue
        if old in definitions:
            raise ConfigError(f"job {name!r}: was={old!r} names a job that is still in the code; remove one of them")
        if new_names.setdefault(old, name) != name:
            raise ConfigError(f"jobs {new_names[old]!r} and {name!r} both have was={old!r}; only one can be that job")
    return {name: _renamed(each, "", new_names) for name, each in definitions.items()} if new_names else definitions


def _with_hooks(names: Mapping[str, str]) -> dict[str, str]:
    return {old + end: new + end for old, new in names.items() if old != new for end in ("", FINISH_HOOK_SUFFIX)}


def _renamed(value: Any, field: str, names: Mapping[str, str]) -> Any:
    """Only dataclasses are looked into by field, so the plain JSON of a payload or result stays as it is."""
    if isinstance(value, str):
        return names.get(value, value) if field in _JOB_FIELDS else value
    if is_dataclass(value) and not isinstance(value, type):
        before = {each.name: getattr(value, each.name) for each in fields(value)}
        changes = {name: new for name, old in before.items() if (new := _renamed(old, name, names)) is not old}
        return replace(value, **changes) if changes else value
    if type(value) in (list, tuple, set, frozenset):
        parts = [_renamed(each, field, names) for each in value]
        return value if all(new is old for new, old in zip(parts, value, strict=True)) else type(value)(parts)
    if isinstance(value, Mapping) and field in _JOB_FIELDS:
        return {names.get(name, name): _renamed(each, "", names) for name, each in value.items()}
    return value

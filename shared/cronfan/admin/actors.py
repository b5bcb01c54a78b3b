"""Who does something, for the audit trail."""

from cronfan.errors import UsageError
from cronfan.model.text import storable
from cronfan.store.reports.audit import Actor

__all__ = ["Actor", "actor"]

_MAX_NAME_CHARS = 200


def actor(by: str | Actor | None = None, via: str = "python") -> Actor:
    """Without a name, it is the system user."""
    if isinstance(by, Actor):
        return by
    if by is None:
        import psutil

        return Actor(psutil.Process().username(), via)
    if not isinstance(by, str) or not 0 < len(by.strip()) <= _MAX_NAME_CHARS:
        raise UsageError(f"The name for the audit trail must have 1 to {_MAX_NAME_CHARS} characters")
    return Actor(storable(by.strip(), 4 * _MAX_NAME_CHARS), via)

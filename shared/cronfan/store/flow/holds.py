"""What is known of each provider: its recent failures, and whether its jobs are held."""

from functools import cache

from pydantic import TypeAdapter
from sqlalchemy import select

from cronfan.model.outages import Provider
from cronfan.store.db.transaction import Tx
from cronfan.store.schema.tables import holds


def lift(tx: Tx, scope: str) -> None:
    if provider := read(tx, scope, lock=True):
        write(tx, scope, provider.resumed())


def in_force(tx: Tx) -> dict[str, Provider]:
    """By scope."""
    rows = tx.execute(select(holds.c.scope, holds.c.provider).where(holds.c.held))
    return {scope: _providers().validate_json(stored) for scope, stored in rows}


def read(tx: Tx, scope: str, *, lock: bool = False) -> Provider | None:
    query = select(holds.c.provider).where(holds.c.scope == scope)
    row = tx.execute(query.with_for_update() if lock else query).first()
    return row and _providers().validate_json(row.provider or "{}")


def locked(tx: Tx, scope: str) -> Provider:
    if (provider := read(tx, scope, lock=True)) is None:
        tx.insert_missing(holds, [{"scope": scope}])
    return provider or read(tx, scope, lock=True) or Provider()


def write(tx: Tx, scope: str, provider: Provider) -> None:
    values = {"held": provider.held_since is not None, "provider": _providers().dump_json(provider).decode()}
    tx.execute(holds.update().where(holds.c.scope == scope).values(values))


@cache
def _providers() -> TypeAdapter[Provider]:
    return TypeAdapter(Provider)

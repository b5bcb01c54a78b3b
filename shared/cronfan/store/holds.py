"""Holding jobs through a provider's outage. `model.outages` has the rules, and this module stores what they decide."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache
from typing import NamedTuple

from pydantic import TypeAdapter
from sqlalchemy import select

from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending
from cronfan.model.outages import Provider
from cronfan.store.claims import Claim, Claimed, Request
from cronfan.store.db.transaction import Tx
from cronfan.store.outcomes import Outcome
from cronfan.store.tables import holds, items


class Call(NamedTuple):
    item: Claimed
    outcome: Outcome | None
    """None for a success."""
    probe: bool


def probe(tx: Tx, request: Request, claim: Callable[[Request], Claim]) -> Claim:
    """For a job that is held: claim one item if a probe is due, or else say when one will be."""
    assert request.scope is not None
    provider = _read(tx, request.scope, lock=True) or Provider()
    if provider.probe_at is None:
        return Claim(wait=0)
    if provider.probe_at > tx.now:
        return Claim(wait=(provider.probe_at - tx.now).total_seconds(), held=True)
    result = claim(replace(request, scope=None, limit=min(request.limit, 1), batch=request.batch and 1))
    if result.items:
        _write(tx, request.scope, provider.probe_began(tx.now))
    return replace(result, held=True)


def judge(tx: Tx, job: str, definition: Definition, calls: Sequence[Call]) -> list[Outcome]:
    """Learn from calls, given in the order in which they ended. Returns their outcomes, with those excused that were
    the provider's fault."""
    scope, outcomes = definition.scope(job), []
    suspicious = [call.item.id for call in calls if call.outcome and call.outcome.symptom]
    if not suspicious and not (_read(tx, scope) or Provider()).failing_since:
        return [call.outcome for call in calls if call.outcome]
    if (before := _read(tx, scope, lock=True)) is None:
        tx.insert_missing(holds, [{"scope": scope}])
    provider = before = before or _read(tx, scope, lock=True) or Provider()
    query = select(items.c.id, items.c.noted_recoveries).where(tx.dialect.is_in(items.c.id, suspicious))
    noted = dict(tx.execute(query).all()) if suspicious else {}
    for item, outcome, is_probe in calls:
        if outcome is None or outcome.ending is Ending.DONE:
            provider = provider.succeeded(probe=is_probe)
        elif outcome.symptom:
            verdict = provider.judge(noted.get(item.id), tx.now, definition.max_outage, probe=is_probe)
            outcome = replace(outcome, noted_recoveries=provider.recoveries)
            assert outcome.symptom is not None
            suspect = f"item {item.id}" if item.group is None else f"group {item.group}"
            provider = provider.failed(outcome.symptom, suspect, tx.now, probe=is_probe)
            if not verdict.uses_attempt:
                outcome = replace(outcome, ending=Ending.SNOOZED, snooze=verdict.wait, to_the_back=True)
        elif is_probe:
            provider = provider.probe_ended(tx.now)
        outcomes += [outcome] if outcome else []
    if provider != before:
        _write(tx, scope, provider)
    return outcomes


def lift(tx: Tx, scope: str) -> None:
    if provider := _read(tx, scope, lock=True):
        _write(tx, scope, provider.resumed())


def in_force(tx: Tx) -> dict[str, Provider]:
    """By scope."""
    rows = tx.execute(select(holds.c.scope, holds.c.provider).where(holds.c.held))
    return {scope: _providers().validate_json(stored) for scope, stored in rows}


def _read(tx: Tx, scope: str, *, lock: bool = False) -> Provider | None:
    query = select(holds.c.provider).where(holds.c.scope == scope)
    row = tx.execute(query.with_for_update() if lock else query).first()
    return row and _providers().validate_json(row.provider or "{}")


def _write(tx: Tx, scope: str, provider: Provider) -> None:
    values = {"held": provider.held_since is not None, "provider": _providers().dump_json(provider).decode()}
    tx.execute(holds.update().where(holds.c.scope == scope).values(values))


@cache
def _providers() -> TypeAdapter[Provider]:
    return TypeAdapter(Provider)

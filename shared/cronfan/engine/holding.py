"""Holding jobs through a provider's outage, as `model.outages` decides from the outcomes of their calls."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from cronfan.engine.outcomes import Outcome
from cronfan.model.definition import Definition
from cronfan.model.item_states import Ending
from cronfan.model.outages import Provider
from cronfan.store.db.transaction import Tx
from cronfan.store.flow import holds
from cronfan.store.items import endings
from cronfan.store.items.claims import Claim, Claimed, Request


class Call(NamedTuple):
    item: Claimed
    outcome: Outcome | None
    """None for a success."""
    probe: bool


def probe(tx: Tx, request: Request, claim: Callable[[Request], Claim]) -> Claim:
    """For a job that is held: claim one item if a probe is due, or else say when one will be."""
    assert request.scope is not None
    provider = holds.read(tx, request.scope, lock=True) or Provider()
    if provider.probe_at is None:
        return Claim(wait=0)
    if provider.probe_at > tx.now:
        return Claim(wait=(provider.probe_at - tx.now).total_seconds(), held=True)
    result = claim(replace(request, scope=None, limit=min(request.limit, 1), batch=request.batch and 1))
    if result.items:
        holds.write(tx, request.scope, provider.probe_began(tx.now))
    return replace(result, held=True)


def judge(tx: Tx, job: str, definition: Definition, calls: Sequence[Call]) -> list[Outcome]:
    """Learn from calls, given in the order in which they ended. Returns their outcomes, with those excused that were
    the provider's fault."""
    scope, outcomes = definition.scope(job), []
    suspicious = [call.item.id for call in calls if call.outcome and call.outcome.symptom]
    if not suspicious and not (holds.read(tx, scope) or Provider()).failing_since:
        return [call.outcome for call in calls if call.outcome]
    provider = before = holds.locked(tx, scope)
    noted = endings.noted_recoveries(tx, suspicious)
    for item, outcome, is_probe in calls:
        if outcome is None or outcome.ending is Ending.DONE or outcome.wait:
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
        holds.write(tx, scope, provider)
    return outcomes

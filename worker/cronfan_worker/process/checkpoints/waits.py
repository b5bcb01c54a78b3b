"""`ctx.sleep` and `ctx.wait_for`. Each stores its deadline the first time, and its answer once it has one."""

from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from cronfan.durations import to_seconds
from cronfan.errors import InvalidItem
from cronfan.model.annotations import type_codec
from cronfan.model.checkpoints import Checkpoint, CheckpointError, Kind, Signal, Wait
from cronfan.model.item_states import ERASED
from cronfan.model.payloads import PayloadCodec
from cronfan.model.privacy.texts import note_stored
from cronfan.model.wording import command_line
from cronfan.sources import key_text
from cronfan.store.intake import signals
from cronfan_worker.process.checkpoints.journal import Journal

_INTAKE_PAUSE = timedelta(seconds=10)


def sleep(journal: Journal, name: str, duration: object) -> None:
    checkpoint = journal.reach(name, Kind.SLEEP)
    if checkpoint.ended_at:
        return
    with journal.host.database.read() as tx:
        now = tx.now
    checkpoint = replace(checkpoint, deadline=(deadline := _deadline(checkpoint, now, duration, "duration")))
    if now < deadline:
        journal.suspend(checkpoint, Wait(Kind.SLEEP, checkpoint.name, deadline))
    journal.store(checkpoint)


def wait_for(journal: Journal, name: str, signal: object, payload_type: Any, timeout: object) -> Signal | None:
    checkpoint = journal.reach(name, Kind.WAIT_FOR)
    codec = type_codec(f"ctx.wait_for({checkpoint.name!r})", payload_type)
    if checkpoint.ended_at:
        return _answer(checkpoint, codec)
    try:
        signal = key_text(signal, "signal's name")
    except InvalidItem as error:
        raise CheckpointError(f"ctx.wait_for({checkpoint.name!r}): {error}") from None
    with journal.host.database.read() as tx:
        # The time first, so that no signal can be sent in time between the two.
        now = tx.now
        deadline = _deadline(checkpoint, now, timeout, "timeout")
        # Likewise the inbox before the signals, since a row moves from one to the other.
        is_coming = now >= deadline and signals.is_in_inbox(tx, signal, deadline)
        sent = signals.read(tx, signal)
    checkpoint = replace(checkpoint, deadline=deadline, signal_name=signal)
    if sent and sent.sent_at <= deadline:
        checkpoint = replace(checkpoint, value=sent.payload, sent_at=sent.sent_at, private=sent.private | codec.private)
    elif sent is None and (now < deadline or is_coming):
        journal.suspend(checkpoint, Wait(Kind.WAIT_FOR, signal, now + _INTAKE_PAUSE if is_coming else deadline))
    # Before it is stored, so that a payload which does not fit can still be mended.
    answer = _answer(checkpoint, codec)
    journal.store(checkpoint)
    return answer


def _deadline(checkpoint: Checkpoint, now: datetime, given: object, what: str) -> datetime:
    try:
        return checkpoint.deadline or now + timedelta(seconds=to_seconds(given, f"its {what}", allow_zero=True))
    except ValueError as error:
        raise CheckpointError(f"ctx.{checkpoint.kind}({checkpoint.name!r}): {error}") from None


def _answer(checkpoint: Checkpoint, codec: PayloadCodec) -> Signal | None:
    name, payload, sent_at = checkpoint.signal_name, checkpoint.value, checkpoint.sent_at
    if name is None or payload is None or sent_at is None:
        return None
    if payload == ERASED:
        raise CheckpointError(f"The signal {name!r} has been erased, with the data of another item that read it")
    note_stored(payload, checkpoint.private)
    try:
        return Signal(name, codec.decode(payload), sent_at)
    except InvalidItem as error:
        replace_it = f", or mend the signal with `{command_line('signal', name, 'PAYLOAD', '--replace')}`"
        raise InvalidItem(
            f"The signal {name!r} cannot be read: {error}. Mend the type in ctx.wait_for({checkpoint.name!r})"
            f"{'' if checkpoint.ended_at else replace_it}, and retry the item"
        ) from None

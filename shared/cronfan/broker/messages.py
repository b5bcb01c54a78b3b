"""What messages say. They are JSON, so that they can be read in the management UI."""

import json
import re
import shlex
from collections.abc import Sequence
from datetime import datetime
from typing import Any

from cronfan.model.json_text import compact_json, write_json
from cronfan.model.text import printable
from cronfan.store.items.query import StoredItem

VERSION = 1
# The management UI cuts a body at 50,000 bytes, and shows base64 if the cut splits a character.
_MAX_PAYLOAD_BYTES = 20_000
_MAX_TRACEBACK_CHARS = 3_000
_quoted = json.JSONEncoder(ensure_ascii=False).encode
_WORK_MESSAGE_START = re.compile(rb'\{"v":1,"id":([1-9][0-9]{0,17}),')


def work_message(item_id: int, job: str, period: str | None, key: str) -> bytes:
    quoted_period = "null" if period is None else _quoted(period)
    return f'{{"v":{VERSION},"id":{item_id},"job":"{job}","period":{quoted_period},"key":{_quoted(key)}}}'.encode()


def item_id_of(body: bytes) -> int | None:
    """The id in a message, or None if it is not one of cronfan's."""
    if found := _WORK_MESSAGE_START.match(body):
        return int(found[1])
    item_id: Any = _fields(body).get("id")
    return item_id if _is_id(item_id) else None


def batch_message(item_ids: Sequence[int], job: str) -> bytes:
    return json.dumps({"v": VERSION, "job": job, "ids": item_ids}, separators=(",", ":")).encode()


def item_ids_of(body: bytes) -> Sequence[int]:
    """The ids in a message of either kind. There are none if it is not one of cronfan's."""
    if item_id := item_id_of(body):
        return (item_id,)
    ids = _fields(body).get("ids")
    return ids if isinstance(ids, list) and all(map(_is_id, ids)) else ()


def dead_letter(item: StoredItem, traceback: str | None) -> bytes:
    payload = compact_json(item.payload).encode()
    cut = payload[:_MAX_PAYLOAD_BYTES].decode(errors="ignore")[: _MAX_PAYLOAD_BYTES // 2] + "…"
    letter = {
        "v": VERSION,
        "id": item.id,
        "job": item.job,
        "period": item.period,
        "key": item.key,
        "attempts": item.attempts,
        "error": item.last_error,
        "died_at": death_text(item.finished_at),
        "retry": retry_command(item),
        "payload": item.payload if len(payload) <= _MAX_PAYLOAD_BYTES else cut,
        "traceback": traceback and traceback[-_MAX_TRACEBACK_CHARS:],
    }
    return write_json(letter, ensure_ascii=False, indent=2).encode()


def death_of(body: bytes) -> tuple[int, str] | None:
    """Which death a dead letter reports, or None for a message that the broker dead-lettered."""
    item_id, died_at = item_id_of(body), _fields(body).get("died_at")
    return (item_id, died_at) if item_id and isinstance(died_at, str) else None


def death_text(died_at: datetime | None) -> str | None:
    return died_at.strftime("%Y-%m-%dT%H:%M:%S.%fZ") if died_at else None


def retry_command(item: StoredItem) -> str:
    """A command that is safe to paste, also straight out of JSON, whose backslashes would undo a shell's quoting."""
    options = {"--period": item.period, "--key": item.key}
    if any(text and (re.search(r"""['"\\]|^-""", text) or printable(text) != text) for text in options.values()):
        options = {"--id": str(item.id)}
    words = [word for option, text in options.items() if text is not None for word in (option, text)]
    return shlex.join(["cronfan", "retry", item.job, *words])


def _is_id(value: object) -> bool:
    return type(value) is int and 0 < value < 2**63


def _fields(body: bytes) -> dict[str, object]:
    try:
        fields = json.loads(body)
    except (ValueError, RecursionError):
        return {}
    return fields if isinstance(fields, dict) else {}

"""Noticing that one scan gives a key twice, with different payloads."""

from collections.abc import Mapping

from cronfan.errors import KeyConflict
from cronfan.model.payloads import PayloadCodec
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.items.inserts import Batch


class Repeats:
    """A key that was stored before this scan began is being read again, and may well have changed."""

    def __init__(self, codec: PayloadCodec) -> None:
        self._codec = codec
        # The ids that each page has added, since a scan's keys may not fit into memory.
        self._added: list[range] = []

    def check(self, tx: Tx, batch: Batch, added: Mapping[str, int]) -> None:
        """For a page that has just been inserted, while its run is locked."""
        first = self._given_earlier(tx, batch, [key for key, _ in batch.rows if key not in added])
        for key, payload in batch.rows:
            if (known := first.setdefault(key, payload)) != payload and not self._codec.same(known, payload):
                raise KeyConflict(
                    f"the source gives the key {key!r} twice, with different payloads. Give each row a key of its own, "
                    'or keep the first with @job.items(on_conflict="ignore")'
                )
        if added:
            self._added.append(range(min(added.values()), max(added.values()) + 1))

    def _given_earlier(self, tx: Tx, batch: Batch, keys: list[str]) -> dict[str, str]:
        if not self._added:
            return {}
        ids, start = inserts.find(tx, batch.job, batch.run_id, keys), self._added[0].start
        own = [key for key, id_ in ids.items() if id_ >= start and any(id_ in page for page in reversed(self._added))]
        return inserts.payloads(tx, batch.job, batch.run_id, own)

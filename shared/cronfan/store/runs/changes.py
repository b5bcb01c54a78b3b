"""Saving changes to runs. The runs that change in the same way share a statement."""

import json
from collections import defaultdict
from dataclasses import replace
from typing import Any

from sqlalchemy import bindparam

from cronfan.model.run_states import Lifecycle
from cronfan.store.db.transaction import Tx
from cronfan.store.runs.query import Run
from cronfan.store.schema.tables import runs

_UPDATE = runs.update().where(runs.c.id == bindparam("run_id"))


class RunChanges:
    """At most one for each run. The database knows nothing of them until `save`."""

    def __init__(self, tx: Tx) -> None:
        self.tx = tx
        self._ids: dict[tuple[tuple[str, Any], ...], list[int]] = defaultdict(list)

    def add(self, run: Run, life: Lifecycle, **fields: Any) -> Run:
        """Returns the run as it will be."""
        columns = {name: value for name, value in vars(life).items() if name != "started"}
        if life.is_open and not run.life.is_open:
            fields |= {"counts": None, "revision": run.revision + 1}
            columns["prune_at"] = None
            if run.started_at and run.finished_at:
                fields["idle_seconds"] = run.idle_seconds + max((self.tx.now - run.finished_at).total_seconds(), 0)
        counts = {"counts": json.dumps(vars(fields["counts"]))} if fields.get("counts") else {}
        self._ids[tuple((columns | fields | counts).items())].append(run.id)
        return replace(run, life=life, **fields)

    def save(self) -> None:
        for values, ids in self._ids.items():
            if len(ids) == 1:
                self.tx.execute(_UPDATE, {"run_id": ids[0], **dict(values)})
            else:
                self.tx.execute(runs.update().where(self.tx.dialect.is_in(runs.c.id, ids)), dict(values))
        self._ids.clear()

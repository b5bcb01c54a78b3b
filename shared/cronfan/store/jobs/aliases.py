"""The later names of renamed jobs. What `enqueue` reads is plain SQL, for the caller's transaction."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

from sqlalchemy import select

from cronfan.store.db.transaction import Sql, Tx
from cronfan.store.schema.tables import aliases, approvals, jobs, links, repairs, runs, skips

_HISTORY = (
    "cronfan_items WHERE job = :job",
    "cronfan_changes WHERE job = :job",
    "cronfan_schedules WHERE job = :job",
    "cronfan_runs WHERE job = :job AND phase = 'pruned' AND started_at IS NOT NULL",
)


class Alias(NamedTuple):
    name: str
    job: str
    in_use: bool
    """The scheduler that started last has the job under this name."""


def everything(sql: Sql) -> list[Alias]:
    return [Alias(*row) for row in sql.rows("SELECT name, job, in_use FROM cronfan_aliases")]


def is_known(sql: Sql, job: str) -> bool:
    return bool(sql.rows("SELECT 1 FROM cronfan_jobs WHERE name = :job", {"job": job})) or has_history(sql, job)


def has_history(sql: Sql, job: str) -> bool:
    """Whether it has been given any work. Runs without items are none."""
    return any(sql.rows(f"SELECT 1 FROM {rows} LIMIT 1", {"job": job}) for rows in _HISTORY)


def put(tx: Tx, stored_names: Mapping[str, str]) -> None:
    for name, job in sorted(stored_names.items()):
        tx.insert_missing(aliases, [{"name": name, "job": job}])
        tx.execute(aliases.update().where(aliases.c.name == name).values(job=job))


def set_in_use(tx: Tx, names: Collection[str], in_use: bool) -> None:
    if names:
        tx.execute(aliases.update().where(aliases.c.name.in_(sorted(names))).values(in_use=in_use))


def forget_job(tx: Tx, name: str, successor: str) -> None:
    """Delete a job that has no history. The runs that it was to feed hang on those of its successor."""
    periods = dict(tx.execute(select(runs.c.id, runs.c.period).where(runs.c.job == name)).all())
    fed = select(runs.c.id, runs.c.parent_run_id).where(runs.c.job.in_(select(jobs.c.name)))
    for run_id, parent_id in tx.execute(fed.where(tx.dialect.is_in(runs.c.parent_run_id, list(periods)))).all():
        parent = select(runs.c.id).where(runs.c.job == successor, runs.c.period == periods[parent_id])
        tx.execute(runs.update().where(runs.c.id == run_id).values(parent_run_id=tx.execute(parent).scalar()))
    for table in (approvals, repairs, skips, runs):
        tx.execute(table.delete().where(table.c.job == name))
    tx.execute(links.delete().where((links.c.parent == name) | (links.c.follower == name)))
    tx.execute(jobs.delete().where(jobs.c.name == name))

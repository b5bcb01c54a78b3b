"""Deciding when an incident is told, and storing its messages with that decision, so that each is told once."""

from collections.abc import Callable, Collection
from contextlib import AbstractContextManager
from dataclasses import dataclass, replace
from datetime import datetime, timedelta
from urllib.parse import quote, urlencode
from uuid import uuid4

from pydantic import TypeAdapter

from cronfan.admin.catalog import Catalog
from cronfan.admin.status import status
from cronfan.hooks import PROBLEM_HOOK, ProblemReport, encode_event
from cronfan.model import problems
from cronfan.model.caps import Cap
from cronfan.model.incidents import FAILURE, Incident
from cronfan.model.problems import Kind
from cronfan.store.cluster import leases
from cronfan.store.db.transaction import Tx
from cronfan.store.items import inserts
from cronfan.store.jobs import definitions as jobs
from cronfan.store.reports import alerts
from cronfan.store.reports.alerts import Alert

Write = Callable[[], AbstractContextManager[Tx]]
REPORTS = TypeAdapter(ProblemReport)

# Looks are a lease apart, so half of one means that two looks in a row agree.
_TWO_LOOKS = 0.5
# In leases. Restarts, deploys and repairs bring these about for a while, with nothing wrong.
_PASSING = {Kind.NO_LEADER: 4, Kind.NO_WORKER: 4, Kind.HELD: 4, Kind.MISMATCH: 20, Kind.ORPHANED: 20, Kind.STALE: 20}
_FORGOTTEN_PAUSE = timedelta(days=1)
# Otherwise one dead item that nobody has mended would silence its job for good.
_AGAIN_AFTER = timedelta(hours=12)
_MOST_COUNTED = 2000


@dataclass(frozen=True)
class Teller:
    """`catalog` has the stored names. `services` are those to store messages for."""

    catalog: Catalog
    write: Write
    services: Collection[str]
    lease: timedelta

    def tell_all(self, *, ignoring: Collection[Kind] = ()) -> int:
        """The leader's pass. Returns how many beginnings and ends it told."""
        seen = status(self.catalog, Cap(_MOST_COUNTED), ignoring=ignoring)
        with self.catalog.database.read() as tx:
            stored = alerts.everything(tx)
            repairing = set(map(self.catalog._names.shown, alerts.jobs_under_repair(tx) if stored else ()))
        current = {self._stored_key(each.key): each for each in seen.incidents}
        # An incident that another has come to explain is not over.
        lasting = {self._stored_key(symptom.key) for each in seen.incidents for symptom in each.symptoms}
        for key, alert in stored.items():
            if alert.report and key.startswith(FAILURE) and key not in current:
                # A retry clears a failure at once, but it is mended only when the runs have ended well.
                report = REPORTS.validate_json(alert.report)
                if repairing & (its := {report.job, *report.holds_up}):
                    lasting.add(key)
                    late = [k for k, each in current.items() if each.job in its and each.problem.kind is Kind.OVERDUE]
                    current = {k: each for k, each in current.items() if k not in late}
        keys = dict.fromkeys([*current, *stored])
        return sum(
            self._follow(stored.get(key, Alert(key)), current.get(key), key in lasting, seen.now) for key in keys
        )

    def tell_of_leader(self) -> int:
        """A worker's pass."""
        key = Kind.NO_LEADER.value
        with self.catalog.database.read() as tx:
            lease, now, alert = leases.read(tx), tx.now, alerts.everything(tx).get(key, Alert(key))
        since = lease.expires_at or alert.seen_at
        incident = None if lease.held(now) else Incident(key, None, problems.no_leader(since), since=since)
        return self._follow(alert, incident, incident is not None, now)

    def _follow(self, alert: Alert, incident: Incident | None, lasts: bool, now: datetime) -> int:
        """Writes only if there is news. Of several processes that have the same, the first one tells it."""
        after, report = self._next(alert, incident, lasts, now)
        if after == alert:
            return 0
        with self.write() as tx:
            if (found := alerts.locked(tx, alert.incident)) != alert:
                if found and found.seen_at is None:
                    alerts.save(tx, found)
                return 0
            alerts.save(tx, after)
            if report:
                self._store(tx, alert.incident, report)
        return report is not None

    def _next(
        self, alert: Alert, incident: Incident | None, lasts: bool, now: datetime
    ) -> tuple[Alert, ProblemReport | None]:
        if not lasts:
            if alert.report is None:
                return Alert(alert.incident), None
            if now < (gone_at := alert.gone_at or now) + _TWO_LOOKS * self.lease:
                return replace(alert, gone_at=gone_at), None
            return Alert(alert.incident), replace(REPORTS.validate_json(alert.report), ended=True)
        alert = replace(alert, seen_at=(seen_at := alert.seen_at or now), gone_at=None)
        if incident is None:
            return alert, None
        if alert.told_at:
            is_news = incident.latest is not None and incident.latest > alert.told_at + _AGAIN_AFTER
            if incident.problem.kind is Kind.NEEDS_APPROVAL and incident.since:
                # A run can ask again between two looks, as when it is stopped right after its canary.
                is_news |= incident.since > alert.told_at
        else:
            is_news = now >= seen_at + min(self._patience(each.problem.kind) for each in incident.symptoms)
        if not is_news:
            return alert, None
        report = self._report(incident)
        return replace(alert, told_at=now, report=REPORTS.dump_json(report).decode()), report

    def _patience(self, kind: Kind) -> timedelta:
        return _FORGOTTEN_PAUSE if kind is Kind.PAUSED else _PASSING.get(kind, _TWO_LOOKS) * self.lease

    def _store(self, tx: Tx, incident: str, report: ProblemReport) -> None:
        alerts.add_messages(tx, self.services, incident, REPORTS.dump_json(report).decode())
        definition = self.catalog.definitions().get(PROBLEM_HOOK)
        # A hook that fails would fail on the news of that too.
        if definition and report.job != PROBLEM_HOOK:
            jobs.introduce(tx, {PROBLEM_HOOK: definition})
            inserts.add(tx, inserts.Batch(PROBLEM_HOOK, [(uuid4().hex, encode_event(report, None))]))

    def _report(self, incident: Incident) -> ProblemReport:
        problem = incident.problem
        return ProblemReport(
            kind=problem.kind.value,
            job=incident.job,
            period=problem.period,
            message=problem.message,
            error=incident.error,
            fix=problem.fix,
            since=incident.since,
            holds_up=incident.holds_up,
            url=self._link(incident),
        )

    def _link(self, incident: Incident) -> str | None:
        if not (root := self.catalog.database.settings.web_url.rstrip("/")):
            return None
        if incident.job is None:
            return f"{root}/inbox" if incident.problem.kind is Kind.REJECTED_INPUT else f"{root}/"
        job = f"{root}/jobs/{quote(incident.job, safe='')}"
        has_run = incident.problem.period and incident.problem.kind in (Kind.FAILED_RUN, Kind.NEEDS_APPROVAL)
        return f"{job}/run?{urlencode({'period': incident.problem.period})}" if has_run else job

    def _stored_key(self, key: str) -> str:
        """So that renaming a job neither ends nor begins an incident."""
        cause, space, job = key.partition(" ")
        return cause + space + self.catalog._names.stored(job)

"""Prometheus metrics. Each scrape reads the database, so they cover every process and need none of them alive."""

import logging
from collections.abc import Callable, Iterator
from itertools import accumulate

from prometheus_client import CollectorRegistry, start_http_server
from prometheus_client.core import GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString
from sqlalchemy.exc import SQLAlchemyError

from cronfan import App
from cronfan.admin import status
from cronfan.admin.status import JobStatus, Status
from cronfan.errors import ConfigError, CronfanError
from cronfan.model.text import error_text
from cronfan.store.cluster import leases
from cronfan.store.reports.call_durations import BOUNDS_MS, UNBOUNDED_MS, Histogram
from cronfan_tools.large_backlogs import QuickStatus

log = logging.getLogger("cronfan.metrics")

# Prometheus waits 10 s by default. That must cover a silent connection from the pool, and then a silent new one.
_ANSWER_SECONDS = 3
_COUNTING_SECONDS = 60
# Prometheus puts the name of the scrape into `job`, and would rename ours to `exported_job`.
_LABELS = ["job_name"]
_BOUNDS = ["+Inf" if bound == UNBOUNDED_MS else floatToGoString(bound / 1000) for bound in BOUNDS_MS]  # type: ignore[no-untyped-call]
_GAUGES: dict[str, tuple[str, Callable[[JobStatus], float | None]]] = {
    "oldest_due_item_age_seconds": (
        "How long the oldest queued item has been due; 0 if none is.",
        lambda job: job.oldest_queued_seconds or 0,
    ),
    "dead_items": ("Items that are dead.", lambda job: job.dead),
    "queued_items": ("Items that are queued, due or not.", lambda job: job.queued),
    "running_items": ("Items that a worker has claimed.", lambda job: job.running),
    "last_success_timestamp_seconds": (
        "When a run, or an enqueued item, last succeeded.",
        lambda job: job.last_success.timestamp() if job.last_success else None,
    ),
    "overdue": ("1 if a period is past its deadline, or stuck behind an earlier one.", lambda job: job.overdue),
    "owed_periods": ("Periods that are due and have no run yet.", lambda job: job.owed_periods),
    "outbox_lag_seconds": ("How long the oldest outbox row has been due.", lambda job: job.outbox_lag_seconds or 0),
    "paused": ("1 if the job is paused.", lambda job: job.paused),
    "unplannable": ("1 if the job's stored definition or cursor is unusable.", lambda job: job.error is not None),
    "job_workers": ("Living worker processes that take the job.", lambda job: job.workers),
}


class DatabaseCollector(Collector):
    def __init__(self, app: App) -> None:
        self._app, self._status = app, QuickStatus(app)

    def describe(self) -> list[Metric]:
        # Without this, a registry may call collect() on registration, before the database is up.
        return []

    def collect(self) -> Iterator[Metric]:
        up = "cronfan_database_up", "1 if the database answered. At 0 every other metric is absent."
        try:
            now, histograms = self._read()
        except (SQLAlchemyError, CronfanError) as error:
            log.warning("Cannot read the metrics: %s", error_text(getattr(error, "orig", None) or error))
            yield GaugeMetricFamily(*up, value=0)
            return
        yield GaugeMetricFamily(*up, value=1)
        yield GaugeMetricFamily("cronfan_leader", "1 if a scheduler holds the lease.", value=now.leader is not None)
        processes = sum(not worker.alone for worker in now.workers)
        yield GaugeMetricFamily("cronfan_workers", "Living worker processes.", value=processes)
        yield _problems(now)
        for name, (meaning, read) in _GAUGES.items():
            gauge = GaugeMetricFamily(f"cronfan_{name}", meaning, labels=_LABELS)
            for job in now.jobs:
                if (value := read(job)) is not None:
                    gauge.add_metric([job.name], value)
            yield gauge
        durations = HistogramMetricFamily("cronfan_handler_duration_seconds", "Time per handler call.", labels=_LABELS)
        for job in now.jobs:
            histogram = histograms.get(job.name, Histogram())
            buckets = list(zip(_BOUNDS, accumulate(histogram.calls), strict=True))
            durations.add_metric([job.name], buckets, sum(histogram.seconds))
        yield durations

    def _read(self) -> tuple[Status, dict[str, Histogram]]:
        database = self._app.database
        # Counting may take long, so a quick question comes first, and tells a silent database from a busy one.
        with database.timeout(_ANSWER_SECONDS), database.read() as tx:
            leases.read(tx)
        with database.timeout(_COUNTING_SECONDS):
            return self._status.read(), status.histograms(self._app)


def _problems(now: Status) -> Metric:
    meaning = "1 for each kind of problem that a job has. The system's own have an empty job_name."
    gauge = GaugeMetricFamily("cronfan_problem", meaning, labels=[*_LABELS, "kind"])
    for name, problems in [("", now.problems), *((job.name, job.problems) for job in now.jobs)]:
        for kind in sorted({problem.kind for problem in problems}):
            gauge.add_metric([name, kind.value], 1)
    return gauge


def registry_for(app: App) -> CollectorRegistry:
    registry = CollectorRegistry()
    registry.register(DatabaseCollector(app))
    return registry


def serve_metrics(app: App, host: str, port: int) -> None:
    """Answer scrapes on a background thread."""
    try:
        start_http_server(port, host, registry_for(app))
    except (OSError, UnicodeError) as error:
        raise ConfigError(f"Cannot serve metrics on {host}:{port}: {error}. Choose another --metrics-port") from None

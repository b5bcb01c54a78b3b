"""2,000 jobs that are due every minute: how late the last one starts, and how long `cronfan status` takes."""

import statistics
import time

from ..apps.handler import tick_number
from ..deployment import Deployment
from ..tally import Failed
from .throughput import scaled

_MINUTES = 2
_START_UP_SECONDS = 400


def minutely(system, servers, scale):
    count = scaled(2_000, scale)
    with Deployment(system, servers, jobs=count, app="minutely_app") as deployment:
        deployment.start_workers()
        _wait_until_every_job_has_run(deployment, count)
        first, delays, statuses = int(time.time() // 60) + 1, [], []
        for minute in range(first, first + _MINUTES):
            due_at = time.monotonic() + minute * 60 - time.time()
            lines = deployment.tally("tick").wait_for(range(tick_number(minute, 0), tick_number(minute, count)))
            delays.append(lines[-1].time - due_at)
            statuses += [deployment.run("cronfan status") for _ in range(2)]
    return {"last start s": max(delays), "status s": statistics.median(statuses), "jobs": count}


def _wait_until_every_job_has_run(deployment, count):
    deadline = time.monotonic() + _START_UP_SECONDS
    query = "SELECT count(DISTINCT job) FROM cronfan_runs WHERE state = 'succeeded'"
    with deployment.connect() as connection:
        while (ran := connection.execute(query).fetchone()[0]) < count:
            if time.monotonic() > deadline:
                raise Failed(f"Only {ran:,} of {count:,} jobs ran within {_START_UP_SECONDS} s.")
            time.sleep(1)

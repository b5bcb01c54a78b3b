"""`/metrics` and `cronfan status` with 750,000 items queued, against 7,500."""

import statistics
import time

from prometheus_client import generate_latest

from cronfan import App
from cronfan_tools.metrics import registry_for

from ..deployment import Deployment
from ..usage import wait_until_quiet
from .throughput import scaled

_SCRAPES, _COMMANDS = 15, 5


def backlog(system, servers, scale):
    count = scaled(7_500, scale)
    with Deployment(system, servers) as deployment:
        deployment.enqueue("append", deployment.numbers(count))
        small = _time_views(deployment)
        deployment.enqueue("append", deployment.numbers(99 * count))
        large = _time_views(deployment)
    return {f"{size} {name}": ms for size, each in [("small", small), ("large", large)] for name, ms in each.items()}


def _time_views(deployment):
    wait_until_quiet(at_most=30)
    app, scrapes = App(database_url=deployment.database_url, broker_url=""), []
    registry = registry_for(app)
    for _ in range(_SCRAPES):
        began = time.perf_counter()
        generate_latest(registry)
        scrapes.append((time.perf_counter() - began) * 1000)
    app.database.close()
    return {
        "metrics ms": statistics.median(scrapes),
        "first metrics ms": scrapes[0],
        "status ms": statistics.median(deployment.run("cronfan status") for _ in range(_COMMANDS)) * 1000,
    }

"""Three stages against a lone job, and reading many results against reading few."""

import json
import statistics
import time

from ..deployment import Deployment
from ..tally import Failed
from ..usage import wait_until_quiet
from .throughput import scaled

_APP = "pipeline_app"
_STAGES = ("first", "second", "third")
_TURNS = 3
_READ_WITHIN_SECONDS = 300


def stages(system, servers, scale):
    """Both kinds of run have the same number of items in all, and take turns."""
    count, lone, piped = scaled(20_000, scale), [], []
    with Deployment(system, servers, app=_APP) as deployment:
        deployment.warm_up("append")
        for turn in range(_TURNS):
            lone.append(_rate(deployment, ["big"], count * len(_STAGES), turn))
            piped.append(_rate(deployment, _STAGES, count, turn))
    return {"pipeline items/s": statistics.median(piped), "lone items/s": statistics.median(lone)}


def results(system, servers, scale):
    count = scaled(100_000, scale)
    small, large = _read(system, servers, count), _read(system, servers, 10 * count)
    return {
        f"{size} {name}": value for size, each in [("small", small), ("large", large)] for name, value in each.items()
    }


def _rate(deployment, jobs, count, turn):
    wait_until_quiet()
    began = deployment.produce("start_run", f"{count}-{turn}", jobs[0])
    # The last stage first, since reading the others' lines would take CPU from it.
    ended = max(deployment.tally(job).wait_for(range(count))[-1].time for job in reversed(jobs))
    return count * len(jobs) / (ended - began)


def _read(system, servers, count):
    with Deployment(system, servers, app=_APP) as deployment, deployment.connect() as connection:
        deployment.start_workers()
        deployment.produce("start_run", str(count), "kept")
        deployment.tally("kept").wait_for(range(count))
        query = "SELECT result FROM cronfan_items WHERE job = 'total' AND state = 'done'"
        deadline = time.monotonic() + _READ_WITHIN_SECONDS
        while (row := connection.execute(query).fetchone()) is None:
            if time.monotonic() > deadline:
                raise Failed(f"The results were not read within {_READ_WITHIN_SECONDS} s.")
            time.sleep(0.2)
    if (figures := json.loads(row[0]))["results"] != count:
        raise Failed(f"Expected {count:,} results, and read {figures['results']:,.0f}.")
    return figures

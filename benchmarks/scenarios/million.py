"""A run of 1,000,000 items against one of 100,000, while two other jobs keep getting single items."""

from ..deployment import Deployment
from ..usage import PeakMemory
from .latency import Probes
from .throughput import create_billing_tables, scaled


def million(system, servers, scale, job="big"):
    count = scaled(100_000, scale)
    small, large = _run(system, servers, job, count), _run(system, servers, job, count * 10)
    roles = [name for name in large if name.endswith("MiB") and name in small]
    grown = max(roles, key=lambda name: large[name] / small[name])
    return {
        **{f"small {name}": value for name, value in small.items()},
        **{f"large {name}": value for name, value in large.items()},
        "small most grown MiB": small[grown],
        "large most grown MiB": large[grown],
        "large run ms": large["seconds"] * 1000,
    }


def million_in_batches(system, servers, scale):
    return million(system, servers, scale, "invoice-batch")


def _run(system, servers, job, count):
    with Deployment(system, servers, app="real_work_app") as deployment:
        create_billing_tables(deployment)
        deployment.warm_up("append")
        ordinary, urgent = Probes(deployment, mean_gap=0.1), Probes(deployment, mean_gap=0.1, job="urgent")
        memory = PeakMemory(deployment.commands)

        def meanwhile():
            ordinary.send()
            urgent.send()
            memory.sample()

        began = deployment.produce("start_run", count, job)
        meanwhile()
        seconds = deployment.tally(job).wait_for(range(count), meanwhile)[-1].time - began
        return {
            "items/s": count / seconds,
            "items": count,
            "seconds": seconds,
            **ordinary.figures(),
            **{f"urgent {name}": value for name, value in urgent.figures().items()},
            **{f"{role} MiB": peak for role, peak in memory.peaks.items()},
        }

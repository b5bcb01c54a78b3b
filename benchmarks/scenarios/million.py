"""A run of 1,000,000 items against one of 100,000, while another job keeps getting single items."""

from ..deployment import Deployment
from ..usage import PeakMemory
from .latency import Probes
from .throughput import scaled


def million(system, servers, scale):
    count = scaled(100_000, scale)
    small, large = _run(system, servers, count), _run(system, servers, count * 10)
    roles = [name for name in large if name.endswith("MiB") and name in small]
    grown = max(roles, key=lambda name: large[name] / small[name])
    return {
        **{f"small {name}": value for name, value in small.items()},
        **{f"large {name}": value for name, value in large.items()},
        "small most grown MiB": small[grown],
        "large most grown MiB": large[grown],
        "large run ms": large["seconds"] * 1000,
    }


def _run(system, servers, count):
    with Deployment(system, servers) as deployment:
        deployment.warm_up("append")
        probes, memory = Probes(deployment, mean_gap=0.2), PeakMemory(deployment.commands)

        def meanwhile():
            probes.send()
            memory.sample()

        began = deployment.produce("start_run", count)
        meanwhile()
        seconds = deployment.tally("big").wait_for(range(count), meanwhile)[-1].time - began
        peaks = {f"{role} MiB": peak for role, peak in memory.peaks.items()}
        return {"items/s": count / seconds, "items": count, "seconds": seconds, **probes.figures(), **peaks}

"""How long an item waits for its handler."""

import math
import random
import statistics
import time

from ..apps.handler import SLOW_SECONDS
from .throughput import scaled

SLOW_ITEMS = 8


class Probes:
    """Single items, each timed from the call that enqueues it to the start of its handler."""

    def __init__(self, deployment, mean_gap, job="append", request="enqueue_one"):
        self._deployment = deployment
        self._job, self._request = job, request
        self._mean_gap = mean_gap
        self._random = random.Random(0)
        self._sent = {}

    def send(self, number=None):
        number = self._deployment.numbers(1)[0] if number is None else number
        self._sent[number] = self._deployment.produce(self._request, self._job, number)
        # Uneven, so that the probes never fall into step with anyone's polling.
        time.sleep(self._mean_gap * self._random.uniform(0.5, 1.5))

    def figures(self):
        lines = self._deployment.tally(self._job).wait_for(self._sent)
        waits = sorted((line.time - self._sent[line.number]) * 1000 for line in lines)
        p99 = waits[math.ceil(len(waits) * 0.99) - 1]
        return {"p50 ms": statistics.median(waits), "p99 ms": p99, "probes": len(waits)}


def idle_latency(deployment, scale):
    deployment.warm_up("append")
    probes = Probes(deployment, mean_gap=0.04)
    for _ in range(scaled(60, scale, at_least=20)):
        probes.send()
    return probes.figures()


def slow_after_fast(deployment, scale):
    deployment.warm_up("mixed")
    tally = deployment.tally("mixed")
    fast, slow = deployment.numbers(scaled(3_000, scale)), range(-SLOW_ITEMS, 0)
    deployment.enqueue("mixed", fast)
    tally.wait_for(fast)
    deployment.enqueue("mixed", slow)
    starts = [line.time for line in tally.wait_for(slow)]
    # Sharing only a last moment with the first item is not running beside it.
    together = sum(start - starts[0] < SLOW_SECONDS / 2 for start in starts)
    return {"side by side": together, "first to last start ms": (starts[-1] - starts[0]) * 1000}

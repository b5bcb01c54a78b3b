"""This release against the previous one.

A shared machine's speed can halve from one minute to the next, which would drown a difference of a tenth. So both
releases stay deployed and take short turns, and each turn is compared with its neighbour.
"""

import statistics

from ..deployment import Deployment
from ..systems import PREVIOUS
from . import throughput

PAIRS = 11
FIGURES = {"end to end, ratio": (throughput.end_to_end, 1), "inserting a row, ratio": (throughput.insert, 0.5)}
"""What each figure measures, and at which share of that scenario's items."""


def in_turns(system, servers, scale):
    with Deployment(system, servers) as new, Deployment(PREVIOUS[system.name], servers) as old:
        return {name: _median_ratio(measure, new, old, scale * share) for name, (measure, share) in FIGURES.items()}


def _median_ratio(measure, new, old, scale):
    ratios = []
    for pair in range(PAIRS):
        order = (old, new) if pair % 2 else (new, old)
        rates = {deployment: measure(deployment, scale)["items/s"] for deployment in order}
        ratios.append(rates[new] / rates[old])
    return statistics.median(ratios)

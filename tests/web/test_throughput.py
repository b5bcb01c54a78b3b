from dataclasses import replace
from datetime import UTC, datetime, timedelta

from cronfan.admin.reports import RunReport
from cronfan.model.run_states import Counts, RunState
from cronfan_tools.web.throughput import Throughput, ThroughputMeter


def test_the_rate_is_the_average_at_first_and_then_the_recent_one():
    start = datetime(2026, 1, 1, tzinfo=UTC)
    run = RunReport("j", "p", RunState.RUNNING, None, start, None, None, Counts(900, 0, 100), *[start] * 3, False)
    meter = ThroughputMeter()
    assert meter.read(run, start + timedelta(seconds=100)) == Throughput(1, 900)
    run = replace(run, counts=Counts(800, 0, 200))
    assert meter.read(run, start + timedelta(seconds=110)) == Throughput(10, 80)
    assert meter.read(replace(run, state=RunState.FANNING_OUT), start + timedelta(seconds=120)) == Throughput(5, None)

"""The work that every system does: append the item's number to its job's file."""

import functools
import os
import time

# Lines are all this long, so the file's size counts them.
LINE_BYTES = 40
SLEEP_SECONDS = 0.05
SLOW_SECONDS = 2
WAIT_SECONDS = 0.2
BATCH = 500
STEPS = 3


def append(job, number):
    os.write(_file(job), b"%10d %19d %8d\n" % (number, time.monotonic_ns(), os.getpid()))


def append_all(job, numbers):
    rest = b" %19d %8d\n" % (time.monotonic_ns(), os.getpid())
    os.write(_file(job), b"".join(b"%10d%b" % (number, rest) for number in numbers))


def tick_number(minute, job_number):
    return minute % 1000 * 1_000_000 + job_number


@functools.cache
def _file(job):
    path = os.path.join(os.environ["BENCH_FOLDER"], f"{job}.lines")
    return os.open(path, os.O_WRONLY | os.O_APPEND | os.O_CREAT, 0o644)

"""No queue at all: the handler in a loop, with a transaction for each call. A pipe says which numbers to take."""

import contextlib
import functools
import os
import struct
import sys
import threading

from sqlalchemy.orm import Session

from . import billing, handler

# Whether it is a batch, its first number, and the number after its last.
_SHARE = struct.Struct("?qq")
_SINGLE_CALLS_PER_SHARE = 20


def connect():
    _pipe()


def enqueue_page(job, numbers):
    is_batch = job == "invoice-batch"
    size = handler.BATCH if is_batch else _SINGLE_CALLS_PER_SHARE
    for first in numbers[::size]:
        os.write(_pipe(), _SHARE.pack(is_batch, first, min(first + size, numbers.stop)))


def work(engine):
    while True:
        is_batch, first, stop = _SHARE.unpack(os.read(_pipe(), _SHARE.size))
        function, calls = (billing.bill_all, [range(first, stop)]) if is_batch else (billing.bill, range(first, stop))
        for argument in calls:
            with Session(engine) as session, session.begin():
                function(session, argument)


@functools.cache
def _pipe():
    path = os.path.join(os.environ["BENCH_FOLDER"], "loop.pipe")
    with contextlib.suppress(FileExistsError):
        os.mkfifo(path)
    return os.open(path, os.O_RDWR)


if __name__ == "__main__":
    shared_engine = billing.engine_for()
    for _ in range(int(sys.argv[1])):
        threading.Thread(target=work, args=[shared_engine]).start()

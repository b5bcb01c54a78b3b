"""PgQueuer, on asyncpg and uvloop. As a script, it is one worker process, and takes the batch size."""

import asyncio
import functools
import os
import sys

import asyncpg
import uvloop
from pgqueuer import AsyncpgDriver, PgQueuer, Queries

from . import handler

_runner = asyncio.Runner(loop_factory=uvloop.new_event_loop)


@functools.cache
def _connection():
    return _runner.run(asyncpg.connect(os.environ["BENCH_DATABASE_URL"]))


@functools.cache
def _queries():
    return Queries(AsyncpgDriver(_connection()))


def connect():
    _runner.run(_queries().install())


def enqueue_page(job, numbers):
    payloads = [b"%d" % number for number in numbers]
    _runner.run(_queries().enqueue([job] * len(numbers), payloads, [0] * len(numbers)))


def enqueue_one(job, number):
    _runner.run(_queries().enqueue(job, b"%d" % number))


async def _work(connection, batch_size):
    queuer = PgQueuer.from_asyncpg_connection(connection)

    @queuer.entrypoint("append")
    async def append(job):
        handler.append("append", int(job.payload))

    await queuer.run(batch_size=batch_size)


if __name__ == "__main__":
    _runner.run(_work(_connection(), int(sys.argv[1])))

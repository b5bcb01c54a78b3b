"""Procrastinate, on psycopg 3."""

import os

from procrastinate import App, PsycopgConnector

from . import handler

app = App(connector=PsycopgConnector(conninfo=os.environ["BENCH_DATABASE_URL"]))


@app.task(name="append")
async def append(number):  # async, which spares it a hop to a thread
    handler.append("append", number)


def connect():
    app.open()
    app.schema_manager.apply_schema()


def enqueue_page(job, numbers):
    app.tasks[job].batch_defer(*({"number": number} for number in numbers))


def enqueue_one(job, number):
    app.tasks[job].defer(number=number)

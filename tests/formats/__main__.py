"""`python -m tests.formats` writes the dump of the newest format. Run it only while that format is unreleased."""

import re
import sqlite3
import tempfile
from contextlib import closing
from pathlib import Path

from cronfan.admin import controls
from cronfan.store.schema import formats
from cronfan_tools.testing import Harness
from tests.formats.shop import PAUSED, shop

HEADING = (
    "-- A SQLite database in format {}, with the jobs of shop.py cut short at 2026-03-01 02:05 UTC. Never edit it."
)
# Tracebacks and process names tell of the machine that made the dump.
_STACK_LINE = re.compile(r"^  .*\n", re.MULTILINE)


def cut_short(url):
    app, _ = shop(broken=True)
    with Harness(app, url, "2026-03-01T01:10") as harness:
        for job in PAUSED:
            controls.pause(app, job)
        controls.run(app, "quotes", "spring")
        harness.advance(seconds=5)
        app.jobs["export"].enqueue({"order": 7}, key="order-7", delay=7200)
    # A scheduler starts with an edited schedule, while a period is owed under the earlier one.
    Harness(shop(broken=True, hourly="30 * * * *")[0], url, "2026-03-01T02:05").close()


def dump(path):
    with closing(sqlite3.connect(path)) as connection:
        connection.execute("UPDATE cronfan_attempts SET worker = 'shop-1:4711'")
        connection.execute("UPDATE cronfan_audit SET actor = 'alice'")
        connection.commit()
        statements = (
            line if line.startswith("CREATE") else _STACK_LINE.sub("", line) for line in connection.iterdump()
        )
        return re.sub(r" +\n", "\n", "\n".join([HEADING.format(formats.FORMAT), *statements, ""]))


with tempfile.TemporaryDirectory() as folder:
    cut_short(f"sqlite:///{folder}/shop.db")
    Path(__file__).with_name(f"{formats.FORMAT:04}.sql").write_text(dump(f"{folder}/shop.db"), encoding="utf-8")

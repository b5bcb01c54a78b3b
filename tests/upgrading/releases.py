"""Two releases of cronfan on one database, each with its own copy of the jobs module."""

import json
import textwrap

from tests.faults.ledger import HANDLER_KIT
from tests.support.system import PRELUDE

# A handler calls `work(ctx)`, which notes the release by the code that its process has really imported.
_RELEASE_KIT = """
RELEASE = "old" if "previous-release" in sys.modules["cronfan"].__file__ else "new"

def work(ctx, until=None):
    note("start", job=ctx.job, period=ctx.period and ctx.period.key, key=ctx.key, release=RELEASE)
    if until:
        wait_for_flag(until)
    write(ctx)
"""


class Release:
    def __init__(self, system, name, code, env):
        self._system, self._name = system, name
        self._options = {"env": env, "app": f"{name}_jobs:app"}
        (system.folder / f"{name}_jobs.py").write_text(PRELUDE + HANDLER_KIT + _RELEASE_KIT + textwrap.dedent(code))

    def run(self, *arguments):
        done = self._system.command(*arguments, **self._options)
        assert done.returncode == 0, done.stderr
        return done.stdout

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json"))

    def start(self, *arguments):
        return self._system.start(*arguments, **self._options)

    def start_scheduler(self):
        """Returns once it has stored its jobs."""
        scheduler = self.start("scheduler")
        self._system.wait_for(lambda: "started (jobs" in scheduler.log)
        return scheduler

    def start_worker(self, *arguments):
        """Returns once it has registered."""
        known = self._worker_ids()
        worker = self.start("worker", "--threads", "2", *arguments)
        self._system.wait_for(lambda: self._worker_ids() - known)
        return worker

    def started(self, job, period=None):
        """The keys for which this release has called the handler."""
        wanted = self._name, job, period
        return [
            note["key"]
            for note in self._system.notes("start")
            if (note["release"], note["job"], note["period"]) == wanted
        ]

    def _worker_ids(self):
        return set(self._system.sql("SELECT id FROM cronfan_workers"))


def wait_until_leading(system, scheduler):
    system.wait_for(lambda: str(system.sql("SELECT name FROM cronfan_leader")[0][0]).endswith(f":{scheduler.pid}"))


def wait_for_run(system, job, period, state):
    query = "SELECT state FROM cronfan_runs WHERE job = :job AND period = :period"
    system.wait_for(lambda: system.sql(query, {"job": job, "period": period}) == [(state,)])


def effects(system):
    """Every write of a handler, as (job, period, key)."""
    return sorted((job, period or "", key) for job, period, key in system.sql("SELECT job, period, item FROM effects"))


def once_each(job, period, keys):
    return [(job, period, str(key)) for key in keys]

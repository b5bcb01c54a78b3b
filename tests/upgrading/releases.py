"""Two releases of cronfan on one database, each with its own copy of the jobs module."""

import subprocess
import sys
import textwrap

from tests.faults.ledger import HANDLER_KIT
from tests.support.system import PRELUDE

# A handler calls `work(ctx)`, which notes the release by the code that its process has really imported.
_RELEASE_KIT = """
RELEASE = "old" if "released-format" in sys.modules["cronfan"].__file__ else "new"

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

    def start(self, *arguments):
        return self._system.start(*arguments, **self._options)

    def start_scheduler(self):
        """Returns once it has stored its jobs."""
        scheduler = self.start("scheduler")
        self._system.wait_for(lambda: "started (jobs" in scheduler.log)
        return scheduler

    def run_python(self, code):
        """As an app that uses this release's library."""
        env = self._system.env(app=None) | self._options["env"]
        program = [sys.executable, "-c", f"from {self._name}_jobs import *; {code}"]
        subprocess.run(program, cwd=self._system.folder, env=env, check=True)

    def started(self, job, period=None):
        """The keys for which this release has called the handler."""
        wanted = self._name, job, period
        return [
            note["key"]
            for note in self._system.notes("start")
            if (note["release"], note["job"], note["period"]) == wanted
        ]


def wait_for_run(system, job, period, state):
    query = "SELECT state FROM cronfan_runs WHERE job = :job AND period = :period"
    system.wait_for(lambda: system.sql(query, {"job": job, "period": period}) == [(state,)])


def effects(system):
    """Every write of a handler, as (job, period, key)."""
    return sorted((job, period or "", key) for job, period, key in system.sql("SELECT job, period, item FROM effects"))


def once_each(job, period, keys):
    return [(job, period, str(key)) for key in keys]

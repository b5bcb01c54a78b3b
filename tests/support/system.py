"""cronfan as users run it: real commands in real processes."""

import contextlib
import json
import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

import psutil
from sqlalchemy import text

from cronfan import App
from cronfan.admin import reports
from cronfan.admin.reports import Selection
from cronfan.admin.status import status
from cronfan.store.db.database import Database
from cronfan.store.dialects.interface.driver import Begin
from cronfan.store.schema import formats
from tests.support.waiting import wait_for

ROOT = Path(__file__).parents[2]
CRONFAN = [sys.executable, "-m", "cronfan_tools"]

PRELUDE = """
import asyncio, json, os, signal, sys, time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from sqlalchemy import column, select, table, text
from cronfan import App, Context, Item, Reject, Retry, Scan, Snooze

HERE = Path(__file__).parent
app = App()

def note(event, **fields):
    line = json.dumps({"event": event, "pid": os.getpid(), "time": time.monotonic(), **fields}) + "\\n"
    descriptor = os.open(HERE / "notes", os.O_WRONLY | os.O_APPEND | os.O_CREAT)
    os.write(descriptor, line.encode())
    os.close(descriptor)

def flag(name):
    return (HERE / name).exists()

def wait_for_flag(name):
    while not flag(name):
        time.sleep(0.02)
"""


class Service:
    """A running command, in a process group of its own."""

    def __init__(self, arguments, folder, env, log_file, program=CRONFAN):
        self.log_file = log_file
        with log_file.open("wb") as log:
            self.process = subprocess.Popen(
                [*program, *arguments],
                cwd=folder,
                env=env,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self.pid = self.process.pid

    @property
    def log(self):
        return self.log_file.read_text(errors="replace")

    def children(self):
        return psutil.Process(self.pid).children(recursive=True)

    def signal_group(self, number):
        with contextlib.suppress(ProcessLookupError):
            os.killpg(self.pid, number)

    def stop(self, seconds=40):
        """SIGTERM, and return the exit code."""
        self.process.terminate()
        return self.process.wait(seconds)

    def kill(self):
        """SIGKILL the command and its children."""
        if self.process.returncode is None:
            self.signal_group(signal.SIGKILL)
        self.process.wait()


class System:
    """A folder with a jobs module, a database, perhaps a broker, and the services that a test starts on them.

    The module gets `app`, `note(event, **fields)` to write to the handlers' own ledger, `flag(name)` and
    `wait_for_flag(name)`. Keyword arguments are settings.
    """

    def __init__(self, folder, database_url, broker_url=None, **settings):
        self.folder, self.services = Path(folder), []
        self.settings = {"database_url": database_url, "broker_url": broker_url, "lease_seconds": 4, **settings}
        self.app = App(database_url=database_url, broker_url=broker_url or "")
        """An app without jobs on the same database, for reports and controls."""
        self._code = None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        for service in self.services:
            service.kill()
        self.app.database.close()
        if self._code:
            self._code["app"].database.close()
        print(self.logs())

    def env(self, **settings):
        """The environment of a command. A setting that is None is left at its default."""
        chosen = {"app": "jobs:app", "health_dir": self.folder, **self.settings, **settings}
        inherited = {name: value for name, value in os.environ.items() if not name.startswith("CRONFAN_")}
        return inherited | {
            f"CRONFAN_{name.upper()}": str(value) for name, value in chosen.items() if value is not None
        }

    def deploy(self, code, module="jobs"):
        """Write the jobs module and migrate. Returns its jobs by name, for enqueueing from the test."""
        path = self.folder / f"{module}.py"
        source = PRELUDE + textwrap.dedent(code)
        path.write_text(source)
        for stale in self.folder.glob("__pycache__/*"):
            stale.unlink()
        database = Database(self.app.settings, create=True)
        formats.migrate(database)
        database.close()
        self._code = {"__file__": str(path), "__name__": module}
        exec(compile(source, path, "exec"), self._code)
        self._code["app"].database = self.app.database
        return self._code["app"].jobs

    def start(self, *arguments, env=None, prefix=(), **settings):
        return self.start_program([*prefix, *CRONFAN], arguments, self.folder, self.env(**settings) | (env or {}))

    def start_program(self, program, arguments, folder, env):
        log_file = self.folder / f"{len(self.services)}-{arguments[0]}.log"
        self.services.append(Service(arguments, folder, env, log_file, program))
        return self.services[-1]

    def command(self, *arguments, env=None, seconds=120, **settings):
        """Run a command to its end."""
        env = self.env(**settings) | (env or {})
        return subprocess.run(
            [*CRONFAN, *arguments], cwd=self.folder, env=env, capture_output=True, text=True, timeout=seconds
        )

    def json(self, *arguments, **settings):
        done = self.command(*arguments, "--json", **settings)
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    def sql(self, statement, parameters=None):
        with self.app.database.engine().begin() as connection:
            result = connection.execute(text(statement), parameters)
            return [tuple(row) for row in result] if result.returns_rows else None

    def app_engine(self):
        """For transactions like an app's own, which cronfan's deadlines do not cut short."""
        return self.app.database.engine(Begin.HANDLER)

    def notes(self, event=None):
        path = self.folder / "notes"
        lines = path.read_text().split("\n")[:-1] if path.exists() else []
        return [note for note in map(json.loads, lines) if event in (None, note["event"])]

    def set_flag(self, name):
        (self.folder / name).touch()

    def status(self):
        return status(self.app)

    def problems(self):
        """Each as `kind`, or as `job: kind`."""
        now = self.status()
        of_jobs = (f"{job.name}: {problem.kind}" for job in now.jobs for problem in job.problems)
        return {*(problem.kind for problem in now.problems), *of_jobs}

    def wait_for_problems(self, *problems, seconds=90):
        """Until exactly these are listed."""
        wait_for(lambda: self.problems() == set(problems), seconds, every=0.3, explain=self.status)

    def leader(self):
        """The service that holds the lease, if any."""
        leader = self.status().leader
        return next((each for each in self.services if leader and leader.name.endswith(f":{each.pid}")), None)

    def runs(self, job):
        known = any(each.name == job for each in self.status().jobs)
        return reports.runs(self.app, job, limit=10_000) if known else []

    def items(self, job, state=None, **selection):
        return reports.items(self._code["app"], Selection(job, **selection), state=state, limit=1_000_000)

    def count(self, job, state):
        return self.sql("SELECT count(*) FROM cronfan_items WHERE job = :j AND state = :s", {"j": job, "s": state})[0][
            0
        ]

    def wait_for(self, condition, seconds=60, every=0.05):
        return wait_for(condition, seconds, every=every)

    def wait_for_count(self, job, state, count, seconds=60):
        wait_for(lambda: self.count(job, state) == count, seconds, every=0.1, explain=lambda: self.status().jobs)

    def wait_for_workers(self, processes):
        self.wait_for(lambda: len([each for each in self.status().workers if not each.alone]) == processes)

    def logs(self):
        return "\n".join(f"--- {service.log_file.name}\n{service.log[-4000:]}" for service in self.services)

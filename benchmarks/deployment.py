"""One system, running on a database and a vhost of its own."""

import collections
import contextlib
import json
import os
import shlex
import subprocess
import tempfile
import time
from pathlib import Path

import psutil
import psycopg

from tests.servers.warden import Warden, kill_tree

from .systems import PROCESSES
from .tally import Failed, Tally
from .usage import cpu_seconds, family, wait_until_quiet

_ROOT = Path(__file__).parent.parent


class Deployment:
    """Entering it makes the tables and starts all but the workers."""

    def __init__(self, system, servers, threads=None, jobs=0, count_statements=False, app=None):
        self.system = system
        self.servers = servers
        self.commands = {}
        self._module = f"benchmarks.apps.{app or system.app}"
        self._threads = threads
        self._jobs = jobs
        self._count_statements = count_statements
        self._workers = []
        self._tallies = {}
        self._next_number = 0

    def __enter__(self):
        with contextlib.ExitStack() as stack:
            self._set_up(stack)
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *exception):
        self._stack.close()

    def connect(self):
        return psycopg.connect(self.database_url, autocommit=True)

    def numbers(self, count):
        """Item numbers that have not been used yet."""
        self._next_number += count
        return range(self._next_number - count, self._next_number)

    def enqueue(self, job, numbers):
        """Enqueue in pages, and return when that began."""
        return self.produce("enqueue", job, numbers.start, numbers.stop)

    def produce(self, *request):
        with contextlib.suppress(BrokenPipeError):
            self._producer.stdin.write(json.dumps(request).encode() + b"\n")
        return self._answer()

    def run(self, command):
        """Run a command to its end, and return how many seconds that took."""
        began = time.monotonic()
        if self._start("command", command).wait():
            raise self._ended("command")
        del self.commands["command"]
        return time.monotonic() - began

    def tally(self, job):
        if job not in self._tallies:
            self._tallies[job] = Tally(self._folder / f"{job}.lines", self.check_processes)
        return self._tallies[job]

    def start_workers(self):
        if self._workers:
            return
        for index, command in enumerate(self.system.workers):
            self._workers.append(f"worker {index + 1}" if index else "worker")
            self._start(self._workers[-1], command + (f" --threads {self._threads}" if self._threads else ""))

    def stop_workers(self):
        # Gracefully, so that they leave nothing claimed.
        workers = [self.commands.pop(name) for name in self._workers]
        self._workers = []
        for worker in workers:
            worker.terminate()
        for worker in workers:
            try:
                worker.wait(30)
            except subprocess.TimeoutExpired:
                kill_tree(psutil.Process(worker.pid))
                worker.wait()

    def kill_and_restart(self, service):
        kill_tree(psutil.Process(self.commands[service].pid))
        self.commands[service].wait()
        self._start(service, f"cronfan {service}")

    def warm_up(self, job, processes=PROCESSES, most=None):
        """Return once every worker process has handled items of this job, and all is idle again."""
        self.start_workers()
        most = max(most, 100) if most is not None else self.system.items // 10
        seen, count, deadline = set(), most // 5, time.monotonic() + 90
        while len(seen) < processes:
            if time.monotonic() > deadline:
                raise Failed(f"Only {len(seen)} of {processes} worker processes took any work.")
            numbers = self.numbers(count)
            count = min(count * 2, most)  # in case one process takes them all in a batch
            self.enqueue(job, numbers)
            seen |= {line.pid for line in self.tally(job).wait_for(numbers)}
            wait_until_quiet()

    def cpu_seconds(self):
        """So far, by role."""
        roots = [(name.partition(" ")[0], process) for name, process in self.commands.items()]
        roots.append(("PostgreSQL", self.servers.postgres))
        if self.system.broker:
            roots.append(("RabbitMQ", self.servers.rabbitmq))
        used = collections.Counter()
        for role, root in roots:
            used[role] += cpu_seconds(family(root.pid))
        return used

    def check_processes(self):
        for name, process in self.commands.items():
            if process.poll() is not None:
                raise self._ended(name)

    def _set_up(self, stack):
        self.database_url = self.servers.postgres.create_database()
        stack.callback(self.servers.postgres.drop_database, self.database_url)
        if self._count_statements:
            with self.connect() as connection:
                connection.execute(f"ALTER DATABASE {connection.info.dbname} SET pg_stat_statements.track = top")
        self.broker_url = None
        if self.system.broker:
            self.broker_url = self.servers.rabbitmq.create_vhost()
            stack.callback(self.servers.rabbitmq.drop_vhost, self.broker_url)
        self._folder = Path(tempfile.mkdtemp(prefix="cronfan-bench-"))
        self._warden = Warden(self._folder)
        stack.callback(self._end_processes)
        if self.system.is_cronfan:
            self.run("cronfan migrate")
            self._start("scheduler", "cronfan scheduler")
        self._start_producer()

    def _end_processes(self):
        self._warden.close()
        for process in self.commands.values():
            process.kill()
            process.communicate()

    def _start(self, name, command):
        program, *arguments = shlex.split(command)
        with open(self._folder / f"{name}.log", "ab") as log:
            self.commands[name] = self._warden.spawn(
                [self.system.python.with_name(program), *arguments], stdout=log, stderr=log, **self._surroundings()
            )
        return self.commands[name]

    def _start_producer(self):
        # Needs no warden: it ends when its input closes.
        with open(self._folder / "producer.log", "ab") as log:
            self._producer = self.commands["producer"] = subprocess.Popen(
                [self.system.python, "-m", "benchmarks.apps.producer", self._module],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                bufsize=0,
                **self._surroundings(),
            )
        self._answer()

    def _answer(self):
        if not (line := self._producer.stdout.readline()):
            raise self._ended("producer")
        return float(line)

    def _surroundings(self):
        foreign = ("CRONFAN_", "BENCH_", "CELERY_", "PROCRASTINATE_", "PG", "dramatiq_")
        environment = {name: value for name, value in os.environ.items() if not name.startswith(foreign)}
        prefix = "CRONFAN" if self.system.is_cronfan else "BENCH"
        environment |= self.system.environment | {
            "PYTHONPATH": str(_ROOT),
            "CRONFAN_APP": f"{self._module}:app",
            "BENCH_FOLDER": str(self._folder),
            "BENCH_JOBS": str(self._jobs),
            f"{prefix}_DATABASE_URL": self.database_url,
        }
        if self.broker_url:
            environment[f"{prefix}_BROKER_URL"] = self.broker_url
        return {"env": environment, "cwd": self._folder}

    def _ended(self, name):
        log = (self._folder / f"{name}.log").read_text(errors="replace")[-3000:]
        return Failed(f"The {name} process ended. Its log ends:\n{log}")

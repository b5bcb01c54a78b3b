"""The life cycle that every server shares."""

import contextlib
import os
import pwd
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import psutil

from .ports import free_port, is_listening, release_port
from .warden import Warden, kill_tree

# Generous, because many servers may start at once on two cores.
PATIENCE_SECONDS = 120


class Service:
    """Subclasses supply start, stop, kill and close."""

    def restart(self):
        self.stop()
        return self.start()

    def __enter__(self):
        try:
            return self.start()
        except BaseException:
            self.close()
            raise

    def __exit__(self, *exception):
        self.close()


class Server(Service):
    """One server process with a port and a folder. Subclasses supply `_command`, and usually `_prepare`."""

    borrowed = False
    refuses_root = False
    stop_signal = signal.SIGTERM
    abort_signal = signal.SIGKILL

    def __init__(self):
        self.folder = Path(tempfile.mkdtemp(prefix=f"cronfan-{type(self).__name__.lower()}-"))
        self.log_file = self.folder / "server.log"
        self._warden = Warden(self.folder, self.abort_signal)
        self._process = None
        self._prepared = False
        self._ports = []
        self._identity = {}
        self.port = self._reserve_port()
        if self.refuses_root and os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)
            self._identity = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}

    def __getstate__(self):
        """A copy in another process can use the server, but not start or stop it."""
        return vars(self) | {"_warden": None, "_process": None, "borrowed": True}

    @property
    def running(self):
        return self.borrowed or (self._process is not None and self._process.poll() is None)

    @property
    def pid(self):
        return self._process.pid if self.running else None

    def start(self):
        """Start, on the same ports and data as before, and wait until clients are served."""
        self.launch()
        self._wait_for(self._is_ready, "become ready")
        return self

    def launch(self):
        """Start without waiting."""
        if self._warden is None:
            raise RuntimeError(f"This {type(self).__name__} is closed; make a new one.")
        if self.running:
            return
        if not self._prepared:
            self._prepare()
            self._prepared = True
        with open(self.log_file, "ab") as log:
            self._process = self._spawn(self._command(), stdout=log, stderr=log)

    def stop(self):
        if self.running:
            self._process.send_signal(self.stop_signal)
            try:
                self._process.wait(PATIENCE_SECONDS)
            except subprocess.TimeoutExpired:
                self.kill()
                raise self._failure("stop") from None

    def kill(self):
        if self.running:
            with contextlib.suppress(psutil.NoSuchProcess):
                kill_tree(psutil.Process(self._process.pid))
            self._process.wait()

    def close(self):
        if self._warden is None:
            return
        self._warden.close()
        self._warden = None
        if self._process:
            self._process.wait()
        for port in self._ports:
            release_port(port)

    def _prepare(self):
        """Fill the folder, before the first start."""

    def _is_ready(self):
        return is_listening(self.port)

    def _environment(self):
        # Not inherited: the user's PG*, MYSQL_* and RABBITMQ_* variables are meant for their own servers.
        return {"PATH": os.pathsep.join(os.get_exec_path()), "HOME": str(self.folder), "LC_ALL": "C.UTF-8"}

    def _reserve_port(self):
        self._ports.append(free_port())
        return self._ports[-1]

    def _write(self, name, text):
        path = self.folder / name
        path.write_text(text)
        if self._identity:
            os.chown(path, self._identity["user"], self._identity["group"])
        return path

    def _spawn(self, command, **options):
        return self._warden.spawn(command, cwd=self.folder, env=self._environment(), **self._identity, **options)

    def _run(self, *command):
        """Run one of the server's tools to its end, and return what it printed."""
        with self._spawn(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, text=True) as tool:
            try:
                output, errors = tool.communicate(timeout=PATIENCE_SECONDS)
            except BaseException:
                tool.kill()
                raise
        if tool.returncode:
            raise RuntimeError(f"{Path(command[0]).name} exited with {tool.returncode}:\n{output}{errors}")
        return output

    def _wait_for(self, condition, goal):
        deadline = time.monotonic() + PATIENCE_SECONDS
        while not (value := condition()):
            if not self.running or time.monotonic() > deadline:
                raise self._failure(goal)
            time.sleep(0.03)
        return value

    def _failure(self, goal):
        log = self.log_file.read_text(errors="replace")[-4000:]
        return RuntimeError(f"{type(self).__name__} did not {goal}. Its log ends:\n{log}")

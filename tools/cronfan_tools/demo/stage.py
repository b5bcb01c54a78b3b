"""The demo's folder, database, queues and processes, and clearing all of them away."""

import json
import os
import secrets
import signal
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from datetime import date
from pathlib import Path

from cronfan import App
from cronfan.errors import CronfanError
from cronfan.runtime.processes import describe_exit
from cronfan.settings import Settings, load_settings
from cronfan.store.db.database import Database
from cronfan.store.db.scratch import scratch_space
from cronfan.store.schema import formats
from cronfan_tools.demo import shop

# A third of the default, so that nobody has to watch a killed worker's lease run out for long.
LEASE_SECONDS = 5
_STOP_SIGNALS = (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)


class Stage:
    def __init__(self, app: App, folder: Path, environment: dict[str, str], cleanup: ExitStack) -> None:
        self.app, self.folder = app, folder
        self._environment, self._cleanup = environment, cleanup
        self._services: dict[str, subprocess.Popen[bytes]] = {}

    def start(self, *arguments: str) -> None:
        orders = json.dumps({"parent": os.getpid(), "arguments": arguments})
        with (self.folder / f"{arguments[0]}.log").open("wb") as log:
            # In a group of its own, which Ctrl-C does not reach and one signal ends.
            process = self._services[arguments[0]] = subprocess.Popen(
                [sys.executable, "-P", "-m", "cronfan_tools.cli.as_child", orders],
                cwd=self.folder,
                env=self._environment,
                stdin=subprocess.DEVNULL,
                stdout=log,
                stderr=log,
                start_new_session=True,
            )
        self._cleanup.callback(_kill, process)

    def kill(self, service: str) -> None:
        _kill(self._services.pop(service))

    def check_services(self) -> None:
        for name, process in self._services.items():
            if (code := process.poll()) is not None:
                raise CronfanError(f"The demo's {name} {describe_exit(code)}.\n{self.logs()}")

    def logs(self) -> str:
        tails = ((name, (self.folder / f"{name}.log").read_text(errors="replace")[-1500:]) for name in self._services)
        return "\n".join(f"The end of the {name}'s log:\n{tail}" for name, tail in tails if tail)


@contextmanager
def set_stage(start: date) -> Iterator[Stage]:
    given, name = load_settings(), f"cronfan_demo_{secrets.token_hex(4)}"
    with _stopped_once(), ExitStack() as cleanup:
        folder = Path(cleanup.enter_context(tempfile.TemporaryDirectory(prefix="cronfan-demo-")))
        database_url = cleanup.enter_context(scratch_space(given, name))
        tls = {option: getattr(given, option) for option in ("broker_ca_file", "broker_cert_file", "broker_key_file")}
        settings = {option: str(path.absolute()) for option, path in tls.items() if path}
        settings |= {"database_url": database_url, "broker_url": given.broker_url, "namespace": name}
        app = shop.build_app(folder, start, **settings)
        cleanup.callback(app.database.close)
        if given.broker_url:
            cleanup.enter_context(_private_queues(app.settings))
        with closing(Database(app.settings, create=True)) as database:
            formats.migrate(database)
        settings |= {"app": "cronfan_tools.demo.jobs:app", "demo_start": str(start), "health_dir": str(folder)}
        settings |= {"lease_seconds": str(LEASE_SECONDS)}
        environment = {variable: value for variable, value in os.environ.items() if not variable.startswith("CRONFAN_")}
        environment |= {f"CRONFAN_{option.upper()}": value for option, value in settings.items()}
        environment |= {"TMPDIR": str(folder), "CRONFAN_LOG_LEVEL": "error", "CRONFAN_LOG_FORMAT": "text"}
        try:
            yield Stage(app, folder, environment, cleanup)
        finally:
            _ignore_stop_signals()


@contextmanager
def _private_queues(settings: Settings) -> Iterator[None]:
    from cronfan.broker import inspection
    from cronfan.broker.link import connect
    from cronfan.broker.queues import Queues

    with closing(connect(settings, "demo")) as link:
        queues = Queues(link, settings.namespace)
        with ExitStack() as declared:
            # Declared here, a refusal is one message rather than a wait for services that keep trying.
            for queue in (queues.dead, *map(queues.of_job, (*shop.STAGES, shop.SUMMARY))):
                declared.callback(inspection.delete, queues, queue)
                queues.declare(queue)
            yield


@contextmanager
def _stopped_once() -> Iterator[None]:
    """The first stop signal unwinds the demo, and no later one interrupts the clearing up."""

    def stop(*_: object) -> None:
        _ignore_stop_signals()
        raise KeyboardInterrupt

    before = {number: signal.signal(number, stop) for number in _STOP_SIGNALS}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _ignore_stop_signals() -> None:
    for number in _STOP_SIGNALS:
        signal.signal(number, signal.SIG_IGN)


def _kill(process: "subprocess.Popen[bytes]") -> None:
    """Its data is about to be dropped, so there is nothing to drain."""
    # Once the process has been waited for, its id may be another's.
    if process.returncode != -signal.SIGKILL:
        with suppress(ProcessLookupError, PermissionError):
            os.killpg(process.pid, signal.SIGKILL)
    process.wait()

"""Proof that the services on this machine make progress: each touches a file whenever it has done a round."""

import contextlib
import fcntl
import hashlib
import logging
import os
import tempfile
import time
from dataclasses import dataclass
from pathlib import Path

from cronfan.model import urls
from cronfan.settings import Settings

log = logging.getLogger("cronfan.health")


@dataclass(frozen=True)
class Progress:
    role: str
    pid: int
    seconds_ago: float
    healthy: bool


class HealthFile:
    """The file of one process. The process keeps it locked, which tells it from one that a dead process left."""

    def __init__(self, settings: Settings, role: str) -> None:
        self._path = Path(f"{_prefix(settings)}{role}-{os.getpid()}")
        self._file: int | None = None
        self._lease = settings.lease_seconds
        self._last = -1.0
        self._warned = False
        # Looking clears away the files of killed processes.
        progress(settings)

    def open(self) -> None:
        """Count as stalled until the first beat."""
        self._touch(time.time() - self._lease)

    def beat(self) -> None:
        if time.monotonic() - self._last >= self._lease / 10:
            self._last = time.monotonic()
            self._touch(time.time())

    def _touch(self, moment: float) -> None:
        try:
            if self._file is None or not self._path.exists():
                self.close()
                self._path.parent.mkdir(parents=True, exist_ok=True)
                self._file = os.open(self._path, os.O_CREAT | os.O_RDWR | os.O_NOFOLLOW, 0o644)
                fcntl.flock(self._file, fcntl.LOCK_EX)
            os.utime(self._file, (moment, moment))
        except OSError as error:
            if not self._warned:
                log.warning("`cronfan health` will fail: %s. Set CRONFAN_HEALTH_DIR to a writable folder.", error)
            self._warned = True

    def close(self) -> None:
        if self._file is not None:
            self._path.unlink(missing_ok=True)
            os.close(self._file)
            self._file = None


def progress(settings: Settings) -> list[Progress]:
    """The living processes here that use the same database. One is healthy if it did a round within a lease."""
    prefix = _prefix(settings)
    found = []
    for path in sorted(prefix.parent.glob(f"{prefix.name}*-*")):
        with contextlib.suppress(OSError, ValueError), path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_SH | fcntl.LOCK_NB)
                path.unlink()
            except BlockingIOError:
                role, pid = path.name.removeprefix(prefix.name).rsplit("-", 1)
                age = max(0.0, time.time() - path.stat().st_mtime)
                found.append(Progress(role, int(pid), age, age <= settings.lease_seconds))
    return found


def _prefix(settings: Settings) -> Path:
    url = urls.database_url(settings.database_url).render_as_string(hide_password=True)
    return (
        settings.health_dir or Path(tempfile.gettempdir())
    ) / f"cronfan-{hashlib.sha256(url.encode()).hexdigest()[:12]}-"

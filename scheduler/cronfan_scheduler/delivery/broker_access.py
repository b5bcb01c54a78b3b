"""A duty's connection to the broker, opened when it is needed and again after it broke."""

import threading

from cronfan.broker.link import connect
from cronfan.broker.queues import Queues
from cronfan.errors import BrokerError
from cronfan.settings import Settings
from cronfan_scheduler.watchdog import waiting


class BrokerAccess:
    def __init__(self, settings: Settings, name: str) -> None:
        self._settings, self._name = settings, name
        self._queues: Queues | None = None
        self._ended = False

    @property
    def queues(self) -> Queues:
        queues = self._queues
        if queues is None or queues.link.closed.is_set():
            with waiting():
                queues = self._queues = Queues(connect(self._settings, self._name), self._settings.namespace)
        if self._ended:
            self.disconnect()
            raise BrokerError("this scheduler no longer leads")
        return queues

    def ready_messages(self, job: str) -> int:
        queues = self.queues
        with waiting():
            return queues.declare(queues.of_job(job))

    def disconnect(self) -> None:
        queues, self._queues = self._queues, None
        if queues is not None:
            queues.link.close()

    def end(self) -> None:
        """Disconnect for good, without waiting."""
        self._ended = True
        threading.Thread(target=self.disconnect, name="cronfan-disconnect", daemon=True).start()

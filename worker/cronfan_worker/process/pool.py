"""The threads that run handlers."""

import threading
from collections import deque
from collections.abc import Callable
from typing import Protocol

from cronfan_worker.process.tasks import Task


class Runner(Protocol):
    """What the dispatcher asks of a pool."""

    ready: deque[Task]
    finished: deque[Task]

    def wake(self, threads: int, /) -> None: ...


class Pool:
    """A thread that has run out of tasks sleeps until `wake` asks for it."""

    def __init__(self, threads: int, execute: Callable[[Task, int], None], on_idle: Callable[[], object]) -> None:
        self.ready: deque[Task] = deque()
        self.finished: deque[Task] = deque()
        self._threads, self._execute, self._on_idle = threads, execute, on_idle
        self._started = 0
        self._awake = 0
        self._work = threading.Condition(threading.Lock())

    def wake(self, threads: int) -> None:
        """Have up to that many threads working on the ready tasks."""
        with self._work:
            more = min(min(threads, self._threads) - self._awake, len(self.ready))
            for _ in range(more):
                if self._started > self._awake:
                    self._work.notify()
                else:
                    threading.Thread(
                        target=self._run, args=[self._started], name="cronfan-handler", daemon=True
                    ).start()
                    self._started += 1
                self._awake += 1

    def _run(self, thread: int) -> None:
        ready, finished, execute = self.ready, self.finished, self._execute
        while True:
            try:
                task = ready.popleft()
            except IndexError:
                self._on_idle()
                with self._work:
                    if not ready:
                        self._awake -= 1
                        self._work.wait()
                continue
            execute(task, thread)
            finished.append(task)


def drain(tasks: deque[Task]) -> list[Task]:
    """Empty a deque that other threads use too."""
    taken = []
    try:
        for _ in range(len(tasks)):
            taken.append(tasks.popleft())
    except IndexError:
        pass
    return taken

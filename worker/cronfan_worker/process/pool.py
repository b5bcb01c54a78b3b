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
    """A thread that has run out of tasks sleeps until `wake` asks for it. One job gets `share` threads at most."""

    def __init__(
        self, threads: int, share: int, execute: Callable[[Task, int], None], on_idle: Callable[[], object]
    ) -> None:
        self.ready: deque[Task] = deque()
        self.finished: deque[Task] = deque()
        self._threads, self._execute, self._on_idle = threads, execute, on_idle
        self._share = share
        self._jobs: list[str | None] = [None] * threads
        """Whose task each thread has."""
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
        while True:
            with self._work:
                while (task := self._take(thread)) is None:
                    self._awake -= 1
                    self._on_idle()
                    self._work.wait()
            self._execute(task, thread)
            self.finished.append(task)

    def _take(self, thread: int) -> Task | None:
        jobs, ready = self._jobs, self.ready
        jobs[thread], beside = None, jobs[thread - 1]
        try:
            if self._share < self._threads and beside and jobs.count(beside) >= self._share:
                ready.remove(task := next(each for each in ready.copy() if each.origin.job.name != beside))
            else:
                task = ready.popleft()
        except (StopIteration, IndexError, ValueError):
            # There is none for this thread, or the dispatcher has just taken it back.
            return None
        jobs[thread] = task.origin.job.name
        return task


def drain(tasks: deque[Task]) -> list[Task]:
    """Empty a deque that other threads use too."""
    taken = []
    try:
        for _ in range(len(tasks)):
            taken.append(tasks.popleft())
    except IndexError:
        pass
    return taken

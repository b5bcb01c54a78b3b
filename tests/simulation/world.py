"""The clock, and the actors that take turns on it. An actor is a greenlet that stands for a thread of a process."""

import random
from collections import Counter, deque
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from greenlet import getcurrent, greenlet

START = datetime(2026, 3, 10, 12, 0, 1, tzinfo=UTC)
_STEP_SECONDS = 0.01


class Violation(AssertionError):
    """A promise was broken."""


class Killed(BaseException):
    """Unwinds the actors of a process that was killed."""


def require(holds, promise, *evidence):
    if not holds:
        raise Violation("\n  ".join([promise, *map(str, evidence)]))


@dataclass(eq=False)
class Process:
    name: str
    alive: bool = True
    frozen_until: float = 0


class Actor(greenlet):
    term = None
    """For a leader's duty: the term in which it was started."""
    order = None
    """For a command: what the operator asked for."""
    task = None
    """For a worker's thread: the task that it is running."""

    def __init__(self, process, role, work):
        super().__init__(work)
        self.process, self.role, self.wake_at = process, role, 0
        self.written = set()
        """The tables, without their prefix, that it may have changed in its last step."""

    def __str__(self):
        return f"{self.process.name} {self.role}"

    @property
    def ready_at(self):
        return max(self.wake_at, self.process.frozen_until)


class World:
    def __init__(self, seed):
        self.random = random.Random(seed)
        self.seconds, self.steps = 0.0, 0
        self.calm = False
        """While it is set, nothing goes wrong."""
        self.actors = []
        self.faults, self.actions = Counter(), Counter()
        self.log = deque(maxlen=50_000)
        self._numbers = Counter()
        self._main = getcurrent()

    def now(self):
        return START + timedelta(seconds=self.seconds)

    def monotonic(self):
        return self.seconds

    @property
    def actor(self):
        """The one that is running, if any."""
        return None if getcurrent() is self._main else getcurrent()

    def number(self, of):
        self._numbers[of] += 1
        return self._numbers[of]

    def note(self, text):
        self.log.append(f"{self.steps:6} {self.seconds:8.2f} s  {text}")

    def strikes(self, fault, chance):
        """Whether a fault happens now. If so, it is counted."""
        if self.calm or self.random.random() >= chance:
            return False
        self.faults[fault] += 1
        return True

    def process(self, kind):
        return Process(f"{kind}{self.number(kind)}")

    def spawn(self, process, role, work, **attributes):
        actor = Actor(process, role, work)
        actor.parent = self._main
        vars(actor).update(attributes)
        self.actors.append(actor)

    def sleep(self, seconds=0):
        """End the calling actor's step. Outside an actor, it does nothing."""
        if (actor := self.actor) is None:
            return
        if actor.process.alive:
            actor.wake_at = self.seconds + seconds
            self._main.switch()
        if not actor.process.alive:
            raise Killed

    def kill(self, process):
        """Its actors unwind at their next turns, without reaching the database again."""
        process.alive, process.frozen_until = False, 0
        for actor in self.actors:
            if actor.process is process:
                actor.wake_at = 0

    def step(self):
        """Let one of the actors that are ready run until it next sleeps, and return it."""
        self.seconds = max(self.seconds + _STEP_SECONDS, min(actor.ready_at for actor in self.actors))
        actor = self.random.choice([actor for actor in self.actors if actor.ready_at <= self.seconds])
        self.steps, actor.written = self.steps + 1, set()
        self._resume(actor)
        return actor

    def close(self):
        while self.actors:
            self.kill(self.actors[0].process)
            self._resume(self.actors[0])

    def _resume(self, actor):
        try:
            if actor or actor.process.alive:
                actor.switch()
        except Killed:
            pass
        finally:
            if not actor:
                self.actors.remove(actor)

"""CPU and memory of process trees."""

import contextlib
import time

import psutil


def family(pid):
    with contextlib.suppress(psutil.NoSuchProcess):
        root = psutil.Process(pid)
        return [root, *root.children(recursive=True)]
    return []


def cpu_seconds(processes):
    """CPU time so far, with that of children that have ended."""
    total = 0.0
    for process in processes:
        with contextlib.suppress(psutil.NoSuchProcess):
            total += sum(process.cpu_times()[:4])
    return total


def wait_until_quiet(at_most=5, window=0.2):
    """Wait until everything that we started, servers included, uses under a fifth of a core."""
    processes = psutil.Process().children(recursive=True)
    deadline = time.monotonic() + at_most
    while time.monotonic() < deadline:
        before = cpu_seconds(processes)
        time.sleep(window)
        if cpu_seconds(processes) - before < window / 5:
            return


class PeakMemory:
    """The highest resident size seen, in MiB, of each command and of the largest of its children."""

    def __init__(self, commands):
        self._commands = commands
        self._sampled_at = 0
        self.peaks = {}

    def sample(self):
        if time.monotonic() - self._sampled_at < 0.5:
            return
        self._sampled_at = time.monotonic()
        for name, command in self._commands.items():
            for process in family(command.pid):
                role = name if process.pid == command.pid else f"{name} child"
                with contextlib.suppress(psutil.NoSuchProcess):
                    self.peaks[role] = max(self.peaks.get(role, 0), process.memory_info().rss / 2**20)

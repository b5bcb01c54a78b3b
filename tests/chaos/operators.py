"""What operators do, through the real commands. Each interferes on entry, and sets the work going again on exit."""

from contextlib import contextmanager


@contextmanager
def _cancelled(scene, job, *selection):
    scene.fleet.system.json("cancel", job, *selection)
    yield
    scene.fleet.system.json("retry", job, "--state", "cancelled", *selection)


@contextmanager
def _paused(scene, job):
    scene.fleet.system.json("pause", job)
    yield
    scene.fleet.system.json("resume", job)


@contextmanager
def _dead_items_retried(scene):
    scene.fleet.system.json("retry", "events")
    yield


def _cancel_a_run(scene):
    return _cancelled(scene, scene.luck.choice(("invoices", "reports")), "--period", scene.workload.wave)


OPERATORS = {
    "cancel a run, and retry it": _cancel_a_run,
    "pause a job, and resume it": lambda scene: _paused(scene, scene.luck.choice(("invoices", "reports", "stubborn"))),
    "retry dead items": _dead_items_retried,
}

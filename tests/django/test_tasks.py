"""The backend for django.tasks."""

import django
import pytest

from tests.django.project import Project
from tests.support.setups import setups

pytestmark = [
    pytest.mark.ci,
    pytest.mark.skipif(django.VERSION < (6,), reason="Django 6 needs Python 3.12: run `make test-django`"),
]

TASKS = """
import json, os, time
from django.dispatch import receiver
from django.tasks import signals, task

@task
async def add(a, b):
    return a + b

@task
def hang():
    time.sleep(600)

@task
def crash():
    os._exit(1)

@receiver(signals.task_finished)
def note(task_result, **_):
    with open(os.path.dirname(__file__) + "/../notes", "a") as file:
        file.write(json.dumps({"event": task_result.task.name, "status": task_result.status}) + "\\n")
"""


@setups("sqlite", "postgres", also=["mysql"])
def test_in_djangos_own_tests(new_system, setup):
    project = Project(new_system(setup), tasks=True)
    project.configure('TASKS["atomic"] = TASKS["default"] | {"OPTIONS": {"atomic": True}}')
    project.test("tasks")


@setups("postgres", also=["sqlite"])
def test_a_real_worker_sends_one_signal_also_after_a_time_out_or_a_crash(new_system, setup):
    project = Project(system := new_system(setup), tasks=True)
    project.configure('TASKS["default"]["OPTIONS"] = {"timeout": 3}')
    project.add("billing/tasks.py", TASKS)
    project.manage("migrate")
    project.start("worker", "--jobs", "tasks.default", "--threads", "1")
    result_id = project.shell("from billing.tasks import *; print(add.enqueue(2, b=3).id)").strip()
    system.wait_for(system.notes, 120)
    read = f"from billing.tasks import *; print(add.get_result({result_id!r}).return_value)"
    assert project.shell(f"{read}; hang.enqueue(); crash.enqueue()").strip() == "5"
    system.wait_for_count("tasks.default:on_failure", "done", 2, 120)
    sent = sorted((note["event"], note["status"]) for note in system.notes())
    assert sent == [("add", "SUCCESSFUL"), ("crash", "FAILED"), ("hang", "FAILED")]

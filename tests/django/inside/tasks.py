"""Copied into a Django 6 project, and run there by `manage.py test`."""

import logging
from datetime import timedelta

from billing.models import Customer
from django.tasks import TaskResultStatus, default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase
from django.utils import timezone

from cronfan_tools.django import app
from cronfan_tools.testing import Harness


class Declined(Exception):
    pass


@task
def decline():
    raise Declined("no")


@task
async def add_later(a, b):
    return a + b + await Customer.objects.acount()


@task(takes_context=True)
def introspect(context, pair):
    return context.attempt, context.task_result.id, context.task_result.status, pair


class Tasks(TestCase):
    def setUp(self):
        logging.disable(logging.ERROR)
        self.harness, self.sent = self.enterContext(Harness(app)), []
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(self.note)
            self.addCleanup(signal.disconnect, self.note)

    def note(self, sender, task_result, **_):
        self.assertIs(sender, type(introspect.get_backend()))
        self.sent.append(task_result.status)

    def test_success(self):
        result = introspect.enqueue((1, 2))
        self.assertEqual((result.status, result.attempts, result.is_finished), (TaskResultStatus.READY, 0, False))
        self.harness.drain()
        result.refresh()
        self.assertEqual(result.return_value, [1, result.id, "RUNNING", [1, 2]])
        self.assertEqual((result.attempts, result.errors, self.sent), (1, [], ["READY", "RUNNING", "SUCCESSFUL"]))
        self.assertTrue(result.enqueued_at <= result.started_at <= result.finished_at)

    def test_failure(self):
        result = decline.enqueue()
        self.harness.drain()
        result.refresh()
        (error,) = result.errors
        self.assertEqual((error.exception_class, result.attempts), (Declined, 1))
        self.assertIn('raise Declined("no")', error.traceback)
        self.assertEqual((result.status, self.sent), (TaskResultStatus.FAILED, ["READY", "RUNNING", "FAILED"]))

    def test_run_after_and_async(self):
        Customer.objects.create()
        result = add_later.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(1, b=2)
        self.harness.advance(minutes=59)
        self.assertEqual(add_later.get_result(result.id).status, TaskResultStatus.READY)
        self.harness.advance(minutes=10)
        self.assertEqual(add_later.get_result(result.id).return_value, 4)

    async def test_the_async_twins(self):
        result = await add_later.aenqueue(1, 2)
        self.assertEqual((await add_later.aget_result(result.id)).args, [1, 2])

    def test_refusals(self):
        for result_id in ("unknown", ""):
            self.assertRaises(TaskResultDoesNotExist, default_task_backend.get_result, result_id)
        self.assertRaises(TaskResultMismatch, add_later.get_result, decline.enqueue().id)
        self.assertRaises(InvalidTask, decline.using, priority=1)
        self.assertRaises(TypeError, add_later.enqueue, timezone.now(), 1)

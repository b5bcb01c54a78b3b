"""Copied into a Django 6 project, and run there by `manage.py test`."""

import logging
import sys
from concurrent.futures import CancelledError
from datetime import timedelta
from unittest import mock

from billing.models import Customer, Invoice
from django.db import IntegrityError
from django.tasks import TaskResultStatus, default_task_backend, signals, task
from django.tasks.exceptions import InvalidTask, TaskResultDoesNotExist, TaskResultMismatch
from django.test import TestCase, TransactionTestCase
from django.utils import timezone

from cronfan import InvalidItem, Reject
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


@task(backend="atomic")
def end(how):
    if how == "commit":
        Invoice.objects.create(customer_id=404)
    if how == "exit":
        sys.exit(1)
    if how == "reject":
        raise Reject("no")
    return "x" * 2_000_000 if how == "result" else None


@task(takes_context=True)
def stop_itself(context):
    app.jobs["tasks.default"].cancel(keys=[context.task_result.id], running=True)


class Signals:
    def setUp(self):
        logging.disable(logging.ERROR)
        self.harness, self.sent = self.enterContext(Harness(app)), []
        for signal in (signals.task_enqueued, signals.task_started, signals.task_finished):
            signal.connect(self.note)
            self.addCleanup(signal.disconnect, self.note)

    def note(self, sender, task_result, **_):
        self.assertIs(sender, type(introspect.get_backend()))
        self.sent.append(task_result.status)


class Endings(Signals, TransactionTestCase):
    def assert_fails_once(self, result, error_class):
        self.harness.drain()
        result.refresh()
        self.assertEqual((result.status, result.errors[-1].exception_class), ("FAILED", error_class))
        self.assertEqual([status for status in self.sent if status not in ("READY", "RUNNING")], ["FAILED"])
        self.sent.clear()

    def test_each_failure_sends_one_signal_with_the_stored_status(self):
        endings = {"commit": IntegrityError, "result": InvalidItem, "exit": SystemExit, "reject": Reject}
        for how, error_class in endings.items():
            with self.subTest(how):
                self.assert_fails_once(end.enqueue(how), error_class)
        self.assert_fails_once(end.using(backend="default").enqueue("result"), InvalidItem)

    def test_a_cancel_sends_it_unless_the_task_had_failed(self):
        job, result = app.jobs["tasks.default"], decline.enqueue()
        job.cancel(keys=[result.id])
        self.assert_fails_once(result, CancelledError)
        self.assert_fails_once(result := decline.enqueue(), Declined)
        job.cancel(keys=[result.id])
        self.harness.drain()
        self.assertEqual(self.sent, [])

    def test_a_task_that_is_stopped_while_it_runs_has_not_succeeded(self):
        self.assert_fails_once(stop_itself.enqueue(), CancelledError)

    def test_success_is_announced_once_it_is_stored_and_a_receiver_cannot_undo_it(self):
        def look_and_fail(task_result, **_):
            stored.append(end.using(backend=task_result.backend).get_result(task_result.id).status)
            raise ValueError

        stored = []
        signals.task_finished.connect(look_and_fail)
        self.addCleanup(signals.task_finished.disconnect, look_and_fail)
        for backend in ("default", "atomic"):
            end.using(backend=backend).enqueue("well")
        self.harness.drain()
        self.assertEqual((stored, self.sent.count("SUCCESSFUL")), (["SUCCESSFUL"] * 2, 2))


class Tasks(Signals, TestCase):
    def test_a_new_task_waits_for_a_worker_whose_code_has_it(self):
        module = sys.modules[__name__]
        without_module = mock.patch.dict(sys.modules, {__name__: None})
        for old_code in (without_module, *(mock.patch.object(module, "introspect", old) for old in (len, decline))):
            result = introspect.enqueue(pair=[1, 2])
            with old_code:
                self.harness.advance(minutes=1)
            result.refresh()
            self.assertEqual((result.status, result.attempts), ("READY", 0))
            self.harness.advance(minutes=1)
            result.refresh()
            self.assertEqual((result.status, result.attempts), ("SUCCESSFUL", 1))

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
        self.assertRaisesRegex(TypeError, "argument: 'b'", add_later.enqueue, 1)

"""Copied into the project: what a job must say about its transaction and its time zone."""

import logging
import os
from datetime import timedelta
from unittest import mock

from billing.models import Customer
from django.db import connection
from django.test import TestCase, override_settings

from cronfan import ConfigError, Retry
from cronfan_tools.django.application import DjangoApp
from cronfan_tools.testing import Harness

logging.disable(logging.ERROR)
TWICE = Retry(attempts=2)
MONTHLY = {"schedule": "0 2 1 * *", "catch_up": "all"}


def write_and_fail(ctx, *_):
    Customer.objects.create()
    raise ValueError("no")


async def write_async(ctx, *_):
    await Customer.objects.acreate()


class Definitions(TestCase):
    def rows_after(self, app, job):
        Customer.objects.all().delete()
        with Harness(app) as harness:
            job.enqueue()
            harness.drain()
        return Customer.objects.count()

    def rows_left_by(self, handler, **options):
        app = DjangoApp()
        return self.rows_after(app, app.job("job", retry=TWICE, **options)(handler))

    def test_a_plain_handler_must_say_whether_it_is_atomic(self):
        with self.assertRaisesRegex(ConfigError, "atomic=True.*atomic=False.*CRONFAN_ATOMIC"):
            self.rows_left_by(write_and_fail)
        self.assertEqual([self.rows_left_by(write_and_fail, atomic=atomic) for atomic in (True, False)], [0, 2])
        self.assertEqual(self.rows_left_by(write_async), 1)
        self.assertRaisesRegex(ConfigError, "True or False", self.rows_left_by, write_and_fail, atomic="no")

    def test_the_setting_says_it_for_all_jobs_that_do_not(self):
        ways = [override_settings(CRONFAN_ATOMIC=True), override_settings(CRONFAN={"ATOMIC": True})]
        for setting in (*ways, mock.patch.dict(os.environ, CRONFAN_ATOMIC="true")):
            with setting:
                self.assertEqual(self.rows_left_by(write_and_fail), 0)
                self.assertEqual(self.rows_left_by(write_and_fail, atomic=False), 2)
                self.assertEqual(self.rows_left_by(write_async), 1)
        with override_settings(CRONFAN_ATOMIC=False):
            self.assertEqual(self.rows_left_by(write_and_fail), 2)

    def test_a_hook_is_atomic_if_it_or_the_setting_says_so(self):
        cases = [(write_and_fail, {}, None, 2), (write_and_fail, {"atomic": True}, None, 0)]
        for hook, options, setting, rows in [*cases, (write_and_fail, {}, True, 0), (write_async, {}, True, 1)]:
            with override_settings(CRONFAN_ATOMIC=setting):
                app = DjangoApp()
                app.on_dead(retry=TWICE, **options)(hook)
                self.assertEqual(self.rows_after(app, app.job("job", retry=TWICE, atomic=True)(write_and_fail)), rows)

    def test_atomic_is_refused_where_it_could_not_hold(self):
        self.assertRaisesRegex(ConfigError, "plain def", self.rows_left_by, write_async, atomic=True)
        self.assertEqual(self.rows_left_by(lambda ctx: write_async(ctx), atomic=True), 0)
        with mock.patch.dict(connection.settings_dict, AUTOCOMMIT=False):
            self.assertRaisesRegex(ConfigError, "AUTOCOMMIT", DjangoApp().job("job", atomic=True), write_and_fail)

    def test_a_schedule_must_name_its_zone_unless_the_projects_is_utc(self):
        for zone in ("America/Los_Angeles", "Europe/London"):
            with override_settings(TIME_ZONE=zone):
                app = DjangoApp()
                self.assertRaisesRegex(ConfigError, f'timezone="{zone}"', app.job, "job", **MONTHLY)
                self.assertRaisesRegex(ConfigError, zone, app.job, "job", schedule=timedelta(days=1), catch_up="all")
                self.assertRaisesRegex(ConfigError, zone, app.command, "job", "true", **MONTHLY)
                job = app.command("job", "true", timezone="UTC", **MONTHLY)
                self.assertEqual(job.definition.timezone, "UTC")
                self.assertRaisesRegex(ConfigError, zone, job.set_schedule, "acme", "@daily")
        with override_settings(TIME_ZONE="Etc/UTC"):
            self.assertEqual(DjangoApp().command("job", "true", **MONTHLY).definition.timezone, "UTC")

"""The project of docs/django.md, with real services."""

import shutil
from pathlib import Path

import django
import pytest

from tests.django.project import INVOICES, Project, assert_billed_once, begin_billing
from tests.support.setups import setups

INSIDE = Path(__file__).with_name("inside")
DATABASES = ["sqlite", "postgres", "mysql", "mariadb"]


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("setup", ["postgres", "sqlite", "mysql+rabbitmq"])
def test_ten_thousand_customers_are_billed_once_under_kills(new_system, setup):
    project = Project(system := new_system(setup))
    project.configure('DATABASES["default"]["CONN_MAX_AGE"] = 60')
    worker = begin_billing(project, 10_000)
    for billed in (1000, 3000, 5000):
        system.wait_for(lambda billed=billed: system.sql(INVOICES)[0][0] > billed, 300)
        worker.kill()
        assert system.sql(INVOICES)[0][0] < 10_000
        worker = project.start("worker", "--processes", "2")
    assert_billed_once(project, 10_000)


@pytest.mark.long
@pytest.mark.parametrize("max_age", [60, pytest.param(0, marks=pytest.mark.long)])
def test_after_the_orms_connections_are_cut_work_goes_on_with_no_attempt_used(new_system, max_age):
    project = Project(system := new_system("postgres"))
    project.configure(f'DATABASES["default"]["CONN_MAX_AGE"] = {max_age}')
    begin_billing(project, 1000)
    # cronfan's own connections have a name.
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
    cut += " AND application_name = '' AND backend_type = 'client backend' AND pid <> pg_backend_pid()"
    for billed in (100, 300):
        system.wait_for(lambda billed=billed: system.sql(INVOICES)[0][0] > billed and system.sql(cut))
    assert_billed_once(project, 1000)
    assert system.sql("SELECT max(attempts), max(interruptions) > 0 FROM cronfan_items") == [(1, True)]


@setups("mysql", also=DATABASES)
def test_djangos_own_tests_run_jobs_and_touch_only_the_test_database(new_system, setup):
    project = Project(system := new_system(setup))
    project.manage("migrate")
    shutil.copy(INSIDE / "behaviour.py", project.folder / "billing/test_behaviour.py")
    assert "\nOK" in project.manage("test", "--noinput")
    assert system.sql("SELECT count(*) FROM cronfan_items") == system.sql("SELECT count(*) FROM cronfan_jobs") == [(0,)]
    assert not project.decoy.exists()


@setups("sqlite", also=["postgres"])
def test_pytest_django_and_doctor(new_system, setup):
    project = Project(system := new_system(setup))
    project.configure('USE_TZ, TIME_ZONE, DATABASES["default"]["OPTIONS"] = False, "Asia/Tokyo", {}')
    project.manage("migrate")
    shutil.copy(INSIDE / "with_pytest.py", project.folder / "test_jobs.py")
    assert "2 passed" in project.run("-m", "pytest", "-pno:schemathesis", "--ds=shop.settings", "test_jobs.py")
    assert system.sql("SELECT count(*) FROM cronfan_items") == [(0,)] and not project.decoy.exists()
    doctor = project.start("doctor", "--settings", "shop.settings")
    doctor.process.wait(120)
    assert ("IMMEDIATE" in doctor.log) == (setup == "sqlite") and "2 jobs" in doctor.log


@pytest.mark.skipif(django.VERSION < (6,), reason="Django 6 needs Python 3.12, so this runs in `make test-compat`")
@setups("sqlite", "postgres", also=[])
def test_django_tasks(new_system, setup):
    project = Project(system := new_system(setup), tasks=True)
    shutil.copy(INSIDE / "tasks.py", project.folder / "billing/test_tasks.py")
    assert "\nOK" in project.manage("test", "--noinput", "billing.test_tasks")
    project.manage("migrate")
    project.start("dev", "--no-web")
    result_id = project.shell("from billing.test_tasks import add_later; print(add_later.enqueue(2, b=3).id)").strip()
    system.wait_for_count("tasks.default", "done", 1)
    read = f"from billing.test_tasks import add_later; print(add_later.get_result({result_id!r}).return_value)"
    assert project.shell(read).strip() == "5"

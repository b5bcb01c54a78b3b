"""The project of docs/django.md, with real services."""

import shutil

import pytest

from tests.django.project import INSIDE, INVOICES, Project, assert_billed_once, begin_billing
from tests.support.setups import setups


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
    # cronfan's own connections never read the project's tables.
    cut = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname = current_database()"
    cut += " AND query LIKE '%billing_invoice%' AND pid <> pg_backend_pid()"
    for billed in (100, 300):
        system.wait_for(lambda billed=billed: system.sql(INVOICES)[0][0] > billed and system.sql(cut))
    assert_billed_once(project, 1000)
    assert system.sql("SELECT max(attempts), max(interruptions) > 0 FROM cronfan_items") == [(1, True)]


@pytest.mark.ci
@setups("sqlite", "postgres", "mysql", also=["mariadb"])
def test_djangos_own_tests_run_jobs_and_touch_only_the_test_database(new_system, setup):
    project = Project(system := new_system(setup))
    project.manage("migrate")
    project.test("behaviour", "querysets", "definitions", "two_databases", "chaining", "steps", "safeguards", "months")
    assert system.sql("SELECT count(*) FROM cronfan_items") == system.sql("SELECT count(*) FROM cronfan_jobs") == [(0,)]
    assert not project.decoy.exists()


@setups("sqlite", also=["postgres"])
def test_pytest_django_and_doctor(new_system, setup):
    project = Project(system := new_system(setup))
    project.configure('USE_TZ, TIME_ZONE, DATABASES["default"]["OPTIONS"] = False, "Asia/Tokyo", {}')
    assert 'give timezone="Asia/Tokyo"' in project.manage("check", code=1)
    jobs = project.folder / "billing/jobs.py"
    jobs.write_text(jobs.read_text().replace("schedule=", 'timezone="Asia/Tokyo", schedule='))
    project.manage("migrate")
    shutil.copy(INSIDE / "with_pytest.py", project.folder / "test_jobs.py")
    assert "2 passed" in project.run("-m", "pytest", "-pno:schemathesis", "--ds=shop.settings", "test_jobs.py")
    assert system.sql("SELECT count(*) FROM cronfan_items") == [(0,)] and not project.decoy.exists()
    doctor = project.start("doctor", "--settings", "shop.settings")
    doctor.process.wait(120)
    assert ("IMMEDIATE" in doctor.log) == (setup == "sqlite") and "2 jobs" in doctor.log


@pytest.mark.ci
def test_migrate_check_fails_while_cronfans_tables_are_missing_or_old(new_system):
    project = Project(system := new_system("sqlite"))
    project.configure("INSTALLED_APPS.remove('cronfan_tools.django')")
    project.manage("migrate")
    project.configure("INSTALLED_APPS.append('cronfan_tools.django')")
    assert "cronfan's tables" in project.manage("migrate", "--check", code=1)
    assert "cronfan's tables" in project.manage("migrate", "--plan")
    project.manage("migrate")
    project.manage("migrate", "--check")
    system.sql("UPDATE cronfan_version SET version_num = '0002'")
    project.manage("migrate", "--check", code=1)


@pytest.mark.ci
def test_a_project_that_has_psycopg2_is_told_that_django_no_longer_uses_it(new_system):
    project = Project(new_system("postgres"))
    assert "no issues" in project.manage("check")
    # Django never imports it while psycopg 3 is there, so all that counts is that it can be found.
    (project.folder / "psycopg2.py").touch()
    assert "= ANY(%s)" in project.manage("check", "--fail-level=WARNING", code=1)


@pytest.mark.ci
def test_a_detached_enqueue_outlasts_the_rollback_of_an_atomic_handler(new_system):
    project = Project(system := new_system("postgres"))
    project.add(
        "billing/jobs.py",
        """
        from cronfan import Retry

        @app.job("fails", atomic=True, retry=Retry(attempts=1))
        def fails(ctx):
            welcome.enqueue(1, key="kept")
            welcome.enqueue(2, key="detached", detached=True)
            raise ValueError
        """,
    )
    project.manage("migrate")
    project.shell("from billing.jobs import fails; fails.enqueue()")
    project.start("worker")
    system.wait_for_count("fails", "dead", 1)
    assert system.sql("SELECT payload FROM cronfan_items WHERE job = 'welcome'") == [("2",)]

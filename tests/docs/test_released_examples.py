"""The examples in the last release's README and docs run on today's code."""

import shutil

import pytest

from tests.django import project as django_project
from tests.docs import test_handlers_page as handlers_page
from tests.docs.pages import imported
from tests.docs.test_commands_named import mistakes_in
from tests.docs.test_enqueueing_page import client_of
from tests.docs.test_python_blocks import is_module, run_page, run_readme
from tests.docs.test_quickstart import follow_quickstart
from tests.faults.test_inbox import enqueue_with_psql_and_php
from tests.moving_in.test_from_cron_page import catch_up_programs
from tests.support import released

pytestmark = pytest.mark.ci

# The only edits to the examples, as (page, text, replacement). Each is an upgrade step that CHANGELOG.md gives.
UPGRADE_STEPS = [
    ("docs/dashboard.md", "create_app(app, ", "create_app(app, public=True, "),
]


@pytest.fixture(scope="module")
def manual(tmp_path_factory):
    folder = shutil.copytree(released.manual(), tmp_path_factory.mktemp("released") / "manual")
    for name, text, replacement in UPGRADE_STEPS:
        before = (folder / name).read_text()
        assert text in before
        (folder / name).write_text(before.replace(text, replacement))
    return folder


@pytest.fixture
def page(manual):
    with imported(manual / "docs/handlers.md") as module:
        yield module


harness = handlers_page.harness
test_billing = handlers_page.test_billing_charges_rejects_snoozes_and_reports
test_paged_source = handlers_page.test_paged_source_resumes_at_its_cursor
test_batch = handlers_page.test_a_bad_customer_in_a_batch_dies_alone


def test_fastapi_route(page, harness):
    assert client_of(page.api, harness).post("/customers/7/invoices?month=2026-08").status_code == 200
    assert [(item.key, item.payload) for item in harness.items(page.charge)] == [("1", {"id": 1})]


def test_every_pages_python_and_the_tests_in_it(manual, request, tmp_path, monkeypatch, subtests):
    monkeypatch.chdir(tmp_path)
    pages = list(filter(is_module, sorted(manual.glob("docs/*.md"))))
    assert pages
    for page in pages:
        with subtests.test(page.name):
            run_page(page, request)


def test_commands_and_flags(manual):
    assert mistakes_in(manual.rglob("*.md")) == []


def test_readme(manual, cronfan_harness, caplog):
    run_readme(manual / "README.md", cronfan_harness, caplog)


def test_quickstart(manual, tmp_path):
    follow_quickstart(manual / "docs/quickstart.md", tmp_path)


def test_programs(manual, cronfan_harness, tmp_path, monkeypatch):
    catch_up_programs(manual / "docs/from-cron.md", cronfan_harness, tmp_path, monkeypatch)


def test_sql_and_php(manual, new_system, tmp_path):
    enqueue_with_psql_and_php(manual / "docs/other-languages.md", new_system, tmp_path)


def test_django(manual, new_system, monkeypatch):
    monkeypatch.setattr(django_project, "ROOT", manual)
    project = django_project.Project(new_system("sqlite"))
    assert "Ran 1 test" in project.manage("test", "--noinput")
    django_project.begin_billing(project, 3)
    django_project.assert_billed_once(project, 3)

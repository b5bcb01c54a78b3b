"""Every page's Python runs, and so do the tests in it."""

import inspect

import pytest

from cronfan import App
from tests.docs.pages import PAGES, ROOT, blocks, imported, page_id, project_files


def is_module(page):
    return blocks(page, "python", "py") and not project_files(page)


@pytest.mark.parametrize("page", list(filter(is_module, PAGES)), ids=page_id)
def test_page_runs(page, request, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    run_page(page, request)


def run_page(page, request):
    with imported(page) as module:
        for name, value in list(vars(module).items()):
            if type(value) is App:
                assert value.definitions().keys() == value.jobs.keys()
            elif name.startswith("test_"):
                value(**{fixture: request.getfixturevalue(fixture) for fixture in inspect.signature(value).parameters})


def test_readme_opens_with_a_complete_jobs_module(cronfan_harness, caplog):
    run_readme(ROOT / "README.md", cronfan_harness, caplog)


def run_readme(page, cronfan_harness, caplog):
    names = {"__name__": __name__}
    exec(blocks(page, "python")[0].text, names)
    with caplog.at_level("INFO"):
        cronfan_harness(names["app"], now="2026-10-02").drain()
    assert "Customer 4711 owes 2700 cents for 2026-09" in caplog.text and "Billed 2700 cents" in caplog.text

"""The reference and the code name the same things."""

import re

import cronfan
from cronfan.model.options import JobOptions
from cronfan.settings import Settings
from tests.docs.pages import PAGES, ROOT, code_spans

PAGE = ROOT / "docs/reference.md"


def table(heading):
    """The second cell of each row in a section, by the name in its first."""
    section = PAGE.read_text().partition(f"\n## {heading}\n")[2].partition("\n## ")[0]
    return dict(re.findall(r"^\| `(\w+)` \| (.*?) \|", section, re.MULTILINE))


def test_every_job_option_has_a_row():
    assert table("Job options").keys() == {*JobOptions.__annotations__, "batch", "batch_wait"}


def test_every_setting_has_a_row_with_its_default():
    rows = table("Settings")
    assert rows.keys() == {"CRONFAN_APP", *(f"CRONFAN_{name.upper()}" for name in Settings.model_fields)}
    for name, field in Settings.model_fields.items():
        written = rows[f"CRONFAN_{name.upper()}"]
        if field.default in (None, ""):
            assert "`" not in written, name
        else:
            assert written == f"`{str(field.default).lower()}`", name


def test_every_exported_name_is_described():
    assert set(cronfan.__all__) - {re.match(r"\w*", span)[0] for span in code_spans(PAGE)} == set()


def test_retry_defaults():
    (written,) = [span for span in code_spans(PAGE) if span.startswith("Retry(attempts")]
    assert eval(written, vars(cronfan).copy()) == cronfan.Retry()


def test_every_variable_in_the_docs_is_one_that_the_project_knows():
    variable = re.compile(r"CRONFAN_[A-Z_]*[A-Z]\b")
    folders = ["shared", "scheduler", "worker", "tools", "deploy", "tests/servers", "tests/chaos", "benchmarks", ".ci"]
    files = [path for folder in folders for path in (ROOT / folder).glob("**/*") if path.is_file()]
    texts = [path.read_text(errors="ignore") for path in files if path.suffix != ".pyc" and ".venv" not in str(path)]
    known = {*table("Settings"), *variable.findall("\n".join(texts))}
    known |= {f"{name}_FILE" for name in known if name.endswith(("_URL", "_TOKEN", "_PASSWORD"))}
    assert [
        (page.name, name) for page in PAGES for name in variable.findall(page.read_text()) if name not in known
    ] == []

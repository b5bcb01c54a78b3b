"""The manual's pages, and the code in them."""

import re
import sys
import textwrap
from contextlib import contextmanager
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from cronfan import App

ROOT = Path(__file__).parents[2]
PAGES = [ROOT / "README.md", ROOT / "CONTRIBUTING.md", ROOT / "tests/README.md", *sorted((ROOT / "docs").glob("*.md"))]

_FENCE = re.compile(r"^ *```(\w*)[^\n]*\n(.*?)^ *```$", re.MULTILINE | re.DOTALL)


class Block(NamedTuple):
    line: int
    text: str


def page_id(page):
    return page.stem


def blocks(page, *languages):
    text = page.read_text()
    return [
        Block(text.count("\n", 0, fence.start(2)) + 1, textwrap.dedent(fence[2]))
        for fence in _FENCE.finditer(text)
        if fence[1] in languages
    ]


def project_files(page):
    """The blocks that name their file, as in ```python billing/jobs.py. They are tested as a project."""
    return re.findall(r"^```python (\S+)\n(.*?)^```$", page.read_text(), re.MULTILINE | re.DOTALL)


def prose(page):
    return _FENCE.sub("", page.read_text())


def code_spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", prose(page))]


@contextmanager
def imported(page):
    """The page's Python blocks, run in order as one module. Tracebacks point at the page's own lines."""
    module = ModuleType(f"page_{page.stem.replace('-', '_')}")
    module.__file__ = str(Path.cwd() / f"{module.__name__}.py")
    # SQLAlchemy, pydantic and dataclasses look up a class's annotations in its module.
    sys.modules[module.__name__] = module
    try:
        for block in blocks(page, "python", "py"):
            exec(compile("\n" * (block.line - 1) + block.text, page, "exec"), vars(module))
        yield module
    finally:
        del sys.modules[module.__name__]
        for value in vars(module).values():
            if type(value) is App:
                value.database.close()

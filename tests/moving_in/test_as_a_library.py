"""What an app takes on by importing cronfan: its types, and little else."""

import os
import re
import subprocess
import sys

import pytest

from tests.support.system import ROOT

MISTAKES = """\
from billing import Subscriber, charge
from fastapi_shop import export_order

customer = Subscriber(id=1)
charge.enqueue(customer)
charge.enqueue({"invoice_id": 1})
charge.enqueue_many([customer])


async def view() -> None:
    await export_order.enqueue_async(7)
"""

# `assert_type` also fails for Any, so a type that mypy has lost is an error too.
TYPES = """\
from collections.abc import Iterator
from typing import assert_type

from billing import Bill, Document, Subscriber, bill, pdf

from cronfan import Context, Job, Scan


def read(ctx: Context, scan: Scan) -> None:
    assert_type(ctx.results(bill), Iterator[tuple[str, Bill]])
    assert_type(scan.results(pdf), Iterator[tuple[str, Document]])
    assert_type(pdf.wait("7", "2026-03").result, Document | None)
    if item := bill.get("7", "2026-03"):
        assert_type(item.payload, Subscriber)
        assert_type(item.result, Bill | None)


def start(job: Job[Subscriber]) -> None:
    job.enqueue(Subscriber(id=7))


start(bill)
start(pdf)
"""


@pytest.mark.ci
def test_strict_mypy_sees_payloads_and_results_and_accepts_the_examples(tmp_path):
    mistakes = tmp_path / "mistakes.py"
    mistakes.write_text(MISTAKES)
    (typed := tmp_path / "typed.py").write_text(TYPES)
    folders = [ROOT / "examples" / name for name in ("billing", "fastapi_orders", "paged_source")]
    env = os.environ | {"MYPYPATH": os.pathsep.join(map(str, [tmp_path, *folders]))}
    # From the root, for the project's strict settings and its cache.
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", mistakes, typed, *folders]

    done = subprocess.run(mypy, cwd=ROOT, env=env, capture_output=True, text=True)

    errors = re.findall(r"([\w.]+:\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert sorted(errors) == [
        ("mistakes.py:11", "arg-type"),
        ("mistakes.py:5", "arg-type"),
        ("mistakes.py:6", "arg-type"),
        ("mistakes.py:7", "list-item"),
        ("typed.py:23", "arg-type"),
    ], done.stdout + done.stderr


def test_importing_cronfan_loads_nothing_that_only_its_services_need():
    define = "cronfan.App().command('a', 'true', schedule='@daily', catch_up='none')"
    code = f"import sys, cronfan; {define}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    loaded = {name.partition(".")[0] for name in modules}

    assert "cronfan" in loaded
    assert not loaded & {"pika", "typer", "alembic", "starlette", "jinja2", "uvicorn"}
    assert not loaded & {"cronfan_tools", "cronfan_scheduler", "cronfan_worker"}

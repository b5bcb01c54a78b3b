"""What an app takes on by importing cronfan: its types, and little else."""

import os
import re
import subprocess
import sys

from tests.support.system import ROOT

MISTAKES = """\
from billing import Subscriber, charge
from fastapi_shop import export_order

customer = Subscriber(id=1, email="a@example.com", monthly_cents=900)
charge.enqueue(customer)
charge.enqueue({"invoice_id": 1})
charge.enqueue_many([customer])


async def view() -> None:
    await export_order.enqueue_async(7)
"""


def test_strict_mypy_rejects_wrong_payloads_and_accepts_the_examples(tmp_path):
    mistakes = tmp_path / "mistakes.py"
    mistakes.write_text(MISTAKES)
    folders = [ROOT / "examples" / name for name in ("billing", "fastapi_orders", "paged_source")]
    env = os.environ | {"MYPYPATH": os.pathsep.join(map(str, [tmp_path, *folders]))}
    # From the root, for the project's strict settings and its cache.
    mypy = [sys.executable, "-m", "mypy", "--follow-imports=silent", mistakes, *folders]

    done = subprocess.run(mypy, cwd=ROOT, env=env, capture_output=True, text=True)

    errors = re.findall(r"([\w.]+:\d+): error: .*\[([\w-]+)\]$", done.stdout, re.MULTILINE)
    assert errors == [
        ("mistakes.py:5", "arg-type"),
        ("mistakes.py:6", "arg-type"),
        ("mistakes.py:7", "list-item"),
        ("mistakes.py:11", "arg-type"),
    ], done.stdout + done.stderr


def test_importing_cronfan_loads_nothing_that_only_its_services_need():
    define = "cronfan.App().command('a', 'true', schedule='@daily', catch_up='none')"
    code = f"import sys, cronfan; {define}; print(*sys.modules)"
    modules = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()
    loaded = {name.partition(".")[0] for name in modules}

    assert "cronfan" in loaded
    assert not loaded & {"pika", "typer", "alembic", "starlette", "jinja2", "uvicorn"}
    assert not loaded & {"cronfan_tools", "cronfan_scheduler", "cronfan_worker"}

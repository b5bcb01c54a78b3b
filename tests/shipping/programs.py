"""Running the programs that build and install cronfan."""

import os
import subprocess
import sys

from tests.servers import find_program
from tests.support.system import ROOT

# What the test run inherits from `make` or from a developer's shell, and a user would not have.
_NOT_A_USERS = {"MAKEFLAGS", "MAKELEVEL", "MFLAGS", "PYTHONDONTWRITEBYTECODE", "PYTHONPATH", "VIRTUAL_ENV"}


def run(*command, cwd=None, env=None):
    """Run a command that must succeed, and return its standard output."""
    inherited = {name: value for name, value in os.environ.items() if name not in _NOT_A_USERS}
    done = subprocess.run(
        list(map(str, command)),
        cwd=cwd,
        env=inherited | (env or {}),
        stdin=subprocess.DEVNULL,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, f"{command} exited with {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done.stdout


def git(*arguments, cwd=ROOT):
    return run(find_program("git"), *arguments, cwd=cwd)


def pip(*arguments):
    return run(sys.executable, "-m", "pip", *arguments)


def assert_demo_billed_everyone(output):
    assert "900 invoices: every customer was billed and mailed exactly once" in output, output

"""The previous release's code, taken from the repository's history."""

import compileall
import os
import subprocess

from tests.servers import Unavailable, find_program
from tests.servers.programs import cached
from tests.support.system import ROOT

COMMIT = "2183ef2bb52133871adf5363c7027b3936e50b39"
_PACKAGE_FOLDERS = ("shared", "scheduler", "worker", "tools")


def python_path():
    """A PYTHONPATH under which this environment's Python runs that release."""
    folder = cached(f"previous-release-{COMMIT[:7]}", _unpack)
    return os.pathsep.join(str(folder / name) for name in _PACKAGE_FOLDERS)


def _unpack(folder):
    archive = subprocess.run([find_program("git"), "archive", COMMIT, *_PACKAGE_FOLDERS], cwd=ROOT, capture_output=True)
    if archive.returncode:
        problem = archive.stderr.decode().strip()
        raise Unavailable(f"This clone lacks commit {COMMIT[:7]}: run `git fetch --unshallow` ({problem})")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)

"""The code and the manual of each released format, taken from the repository's history."""

import compileall
import os
import subprocess
from functools import partial

from tests.servers import Unavailable, find_program
from tests.servers.programs import cached
from tests.support.system import ROOT

COMMITS = {1: "2183ef2bb52133871adf5363c7027b3936e50b39", 2: "b5f20af044baad2c97a1cdbc31445911a585778b"}
_PACKAGE_FOLDERS = ("shared", "scheduler", "worker", "tools")


def python_path(format_number):
    """A PYTHONPATH under which this environment's Python runs that release."""
    folder = cached(f"released-format-{format_number}", partial(_unpack, COMMITS[format_number], _PACKAGE_FOLDERS))
    return os.pathsep.join(str(folder / name) for name in _PACKAGE_FOLDERS)


def manual():
    """A folder with the last release's README.md and docs/."""
    commit = COMMITS[max(COMMITS)]
    return cached(f"released-manual-{commit[:7]}", partial(_unpack, commit, ("README.md", "docs")))


def _unpack(commit, paths, folder):
    archive = subprocess.run([find_program("git"), "archive", commit, *paths], cwd=ROOT, capture_output=True)
    if archive.returncode:
        problem = archive.stderr.decode().strip()
        raise Unavailable(f"This clone lacks commit {commit[:7]}: run `git fetch --unshallow` ({problem})")
    folder.mkdir(exist_ok=True)
    subprocess.run(["tar", "-x"], input=archive.stdout, cwd=folder, check=True)
    compileall.compile_dir(folder, quiet=1)

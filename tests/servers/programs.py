"""Find a program on this machine, or install it from conda-forge into the cache folder."""

import fcntl
import os
import shutil
import subprocess
from pathlib import Path

_SYSTEM_FOLDERS = ["/usr/local/sbin", "/usr/sbin"]


class Unavailable(Exception):
    """A program is neither on this machine nor installable."""


def cache_folder():
    if chosen := os.environ.get("CRONFAN_TEST_CACHE"):
        folder = Path(chosen).expanduser().absolute()
    elif os.geteuid() == 0:
        # PostgreSQL runs as another user, who cannot enter root's home.
        folder = Path("/var/cache/cronfan-tests")
    else:
        folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "cronfan-tests"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def cached(name, build):
    """Return the cache's folder `name`, which `build(folder)` makes once, however many processes ask."""
    cache = cache_folder()
    folder, finished = cache / name, cache / f"{name}.finished"
    with open(cache / f"{name}.lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not (finished.exists() and folder.exists()):
            finished.unlink(missing_ok=True)
            shutil.rmtree(folder, ignore_errors=True)
            build(folder)
            finished.touch()
    return folder


def on_machine(name):
    found = shutil.which(name, path=os.pathsep.join([*os.get_exec_path(), *_SYSTEM_FOLDERS]))
    return Path(found) if found else None


def conda_environment(package):
    """Return the prefix of an environment that holds `package`, such as "mysql-server=8"."""

    def install(prefix):
        micromamba = on_machine("micromamba")
        if not micromamba:
            raise Unavailable(
                f"{package} is not installed. Install it with your package manager, "
                "or put micromamba on PATH and the tests will fetch it from conda-forge."
            )
        command = [micromamba, "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
        # Different packages share micromamba's download folder, so they take turns too.
        with open(cache_folder() / "micromamba.lock", "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            result = subprocess.run(
                [*command, "--root-prefix", cache_folder() / "micromamba", "--prefix", prefix, package],
                capture_output=True,
                text=True,
                umask=0o022,
            )
        if result.returncode:
            raise Unavailable(
                f"micromamba could not install {package}. Install it with your package manager instead.\n"
                + (result.stdout + result.stderr)[-1000:]
            )

    return cached(package.replace("=", "-"), install)


def find_program(name, conda_package=None):
    if found := on_machine(name):
        return found
    if not conda_package:
        raise Unavailable(f"{name} is not installed. Install it with your package manager, and put it on PATH.")
    program = conda_environment(conda_package) / "bin" / name
    if not program.exists():
        raise Unavailable(f"conda-forge's {conda_package} has no {name}. Install it, and put it on PATH.")
    return program

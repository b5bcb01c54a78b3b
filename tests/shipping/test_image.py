"""The Dockerfile, built with buildah on a base image made here, so that it needs no engine and no registry."""

import os
import shutil

import pytest

from tests.servers import Unavailable, find_program
from tests.servers.programs import cached
from tests.shipping.programs import assert_demo_billed_everyone, pip, run
from tests.support.system import ROOT

pytestmark = [pytest.mark.long, pytest.mark.timeout(1800)]

BASE_RELEASE, BASE_PYTHON = "bookworm", "3.11"


@pytest.fixture
def buildah(tmp_path):
    if os.geteuid() != 0:
        raise Unavailable("Making a base image with debootstrap needs root.")
    program, storage = find_program("buildah"), tmp_path / "storage"
    options = ["--root", storage / "root", "--runroot", storage / "run", "--storage-driver", "vfs"]
    yield lambda *arguments: run(program, *options, *arguments, env={"BUILDAH_ISOLATION": "chroot"}).strip()
    shutil.rmtree(storage, ignore_errors=True)


@pytest.fixture
def base_image(buildah, tmp_path):
    """Debian with Python, and with the wheels to install, so that the build needs none of this machine's pip set-up."""
    options = ["--variant=minbase", "--include=python3,python3-venv", BASE_RELEASE]
    debian = cached(f"debian-{BASE_RELEASE}", lambda folder: run(find_program("debootstrap"), *options, folder))
    wheels = tmp_path / "wheels"
    wanted = ["--constraint", ROOT / "constraints.txt", "hatchling", f"{ROOT}[all]"]
    pip("download", "--dest", wheels, "--python-version", BASE_PYTHON, "--only-binary", ":all:", *wanted)
    container = buildah("from", "scratch")
    buildah("copy", container, debian, "/")
    buildah("copy", container, wheels, "/wheels")
    variables = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    buildah("config", *(f"--env={variable}" for variable in variables), container)
    return buildah("commit", "--rm", "--quiet", container, "cronfan-base")


def test_the_image_runs_the_demo_and_the_example_as_its_own_user(buildah, base_image):
    build = ["build", "--pull-never", "--file", ROOT / "deploy" / "Dockerfile", "--tag", "cronfan-billing"]
    buildah(*build, "--build-arg", f"BASE_IMAGE={base_image}", ROOT)
    container = buildah("from", "--pull-never", "cronfan-billing")

    def inside(script):
        return buildah("run", container, "--", "sh", "-ec", script)

    assert inside("id --user --name") == "cronfan"
    assert inside("find /app /opt/cronfan -writable") == ""
    assert_demo_billed_everyone(inside("cronfan demo"))
    set_up = "export CRONFAN_DATABASE_URL=sqlite:////tmp/shop.db; cronfan migrate; python billing.py"
    assert "summary" in inside(f"{set_up}; cronfan status --json")

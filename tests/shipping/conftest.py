"""The Dockerfile is built with buildah on a base image made here, so that it needs no engine and no registry."""

import json
import os
import shutil
from typing import NamedTuple

import pytest

from tests.servers import Unavailable, find_program
from tests.servers.programs import cached
from tests.shipping.programs import pip, run
from tests.support.system import ROOT

BASE_RELEASE, BASE_PYTHON = "bookworm", "3.11"


class Image(NamedTuple):
    files: str
    config: dict
    """With `Env`, `User` and `WorkingDir`."""


@pytest.fixture(scope="session")
def image(tmp_path_factory):
    if os.geteuid() != 0:
        raise Unavailable("Making a base image with debootstrap needs root.")
    program, folder = find_program("buildah"), tmp_path_factory.mktemp("image")
    options = ["--root", folder / "root", "--runroot", folder / "run", "--storage-driver", "vfs"]

    def buildah(*arguments):
        return run(program, *options, *arguments, env={"BUILDAH_ISOLATION": "chroot"}).strip()

    base = f"BASE_IMAGE={_base_image(buildah, folder / 'wheels')}"
    buildah(
        "build", "--pull-never", "--file", ROOT / "deploy" / "Dockerfile", "--tag", "app", "--build-arg", base, ROOT
    )
    config = json.loads(buildah("inspect", "--type", "image", "app"))["OCIv1"]["config"]
    yield Image(buildah("mount", buildah("from", "--pull-never", "app")), config)
    shutil.rmtree(folder, ignore_errors=True)


def _base_image(buildah, wheels):
    """Debian with Python, and with the wheels to install, so that the build needs none of this machine's pip set-up."""
    options = ["--variant=minbase", "--include=python3,python3-venv", BASE_RELEASE]
    debian = cached(f"debian-{BASE_RELEASE}", lambda folder: run(find_program("debootstrap"), *options, folder))
    wanted = ["--constraint", ROOT / "constraints.txt", "hatchling", f"{ROOT}[all]"]
    pip("download", "--dest", wheels, "--python-version", BASE_PYTHON, "--only-binary", ":all:", *wanted)
    container = buildah("from", "scratch")
    buildah("copy", container, debian, "/")
    buildah("copy", container, wheels, "/wheels")
    variables = ["PATH=/usr/sbin:/usr/bin:/sbin:/bin", "PIP_NO_INDEX=1", "PIP_FIND_LINKS=/wheels"]
    buildah("config", *(f"--env={variable}" for variable in variables), container)
    return buildah("commit", "--rm", "--quiet", container, "cronfan-base")

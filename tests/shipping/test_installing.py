"""cronfan as it arrives on another machine: by wheel, by git URL, and by `make demo`."""

import re
import sys
import sysconfig
import tomllib
import venv
import zipfile
from pathlib import Path

import pytest
from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from tests.django.project import Project, assert_billed_once, begin_billing
from tests.servers import find_program
from tests.shipping.programs import assert_demo_billed_everyone, git, pip, run
from tests.support.system import ROOT

PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
PACKAGES = [ROOT / folder for folder in PROJECT["tool"]["hatch"]["build"]["targets"]["wheel"]["packages"]]


@pytest.fixture(scope="module")
def wheel(tmp_path_factory):
    """Built by way of the source distribution, which is how a release is built."""
    folder = tmp_path_factory.mktemp("dist")
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", folder, ROOT)
    return next(folder.glob("*.whl"))


@pytest.fixture
def environment(tmp_path):
    venv.create(tmp_path / "venv", symlinks=True)
    return tmp_path / "venv"


def install(environment, *arguments):
    pip("--python", environment / "bin" / "python", "install", "--no-compile", *arguments)


def run_demo(environment):
    folder = environment.with_name("empty")
    folder.mkdir()
    found = run(environment / "bin" / "python", "-c", "import cronfan; print(cronfan.__file__)", cwd=folder)
    assert Path(found.strip()).is_relative_to(environment)
    assert_demo_billed_everyone(run(environment / "bin" / "cronfan", "demo", cwd=folder))
    assert not list(folder.iterdir())


def test_the_wheel_holds_every_file_of_the_packages_and_nothing_else(wheel):
    in_source = {
        str(path.relative_to(package.parent))
        for package in PACKAGES
        for path in package.rglob("*")
        if path.is_file() and "__pycache__" not in path.parts
    }
    with zipfile.ZipFile(wheel) as archive:
        in_wheel = {name for name in archive.namelist() if ".dist-info/" not in name}
    assert in_wheel == in_source
    assert "cronfan/store/schema/migrations/versions/r0001_tables.py" in in_wheel
    assert any(name.endswith(".html") for name in in_wheel)


@pytest.mark.long
def test_the_demo_runs_from_the_wheel(wheel, environment):
    install(environment, "--no-deps", "--no-index", wheel)
    # Lends this environment's libraries. Python reads no .pth file in a folder added so, and the checkout stays out.
    (next(environment.glob("lib/*/site-packages")) / "libraries.pth").write_text(sysconfig.get_path("purelib"))
    run_demo(environment)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_demo_runs_with_only_the_declared_dependencies(source, wheel, environment):
    install(environment, wheel if source == "wheel" else f"git+{ROOT.as_uri()}")
    run_demo(environment)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("source", ["wheel", "git"])
def test_the_django_project_runs_with_only_the_django_extra(source, wheel, environment, new_system):
    # An older pip takes an extra only with a URL that has a host.
    url = wheel.as_uri() if source == "wheel" else f"git+file://localhost{ROOT}"
    install(environment, f"cronfan[django] @ {url}")
    project = Project(new_system("sqlite"), python=environment / "bin" / "python")
    assert str(environment) in project.run("-c", "import cronfan; print(cronfan.__file__)")
    assert "\nOK" in project.manage("test")
    begin_billing(project, 20)
    assert_billed_once(project, 20)


@pytest.mark.long
@pytest.mark.timeout(900)
@pytest.mark.parametrize("on_servers", [False, True], ids=["sqlite", "postgres+rabbitmq"])
def test_make_demo_leaves_nothing_behind(on_servers, new_database, shared_server, tmp_path):
    clone, temporary = tmp_path / "clone", tmp_path / "temporary"
    git("clone", ROOT, clone)
    temporary.mkdir()
    env = {"TMPDIR": str(temporary), "XDG_CACHE_HOME": str(temporary)}
    if on_servers:
        env["CRONFAN_DATABASE_URL"] = new_database("postgres")
        env["CRONFAN_BROKER_URL"] = shared_server("rabbitmq").create_vhost()

    assert_demo_billed_everyone(run(find_program("make"), "demo", f"PYTHON={sys.executable}", cwd=clone, env=env))

    assert git("status", "--porcelain", "--ignored", cwd=clone) == ""
    assert not list(temporary.iterdir())


def test_every_dependency_is_pinned_within_its_range():
    lines = (ROOT / "constraints.txt").read_text().splitlines()
    pins = dict(line.partition(";")[0].split("==") for line in lines if not line.startswith("#"))
    pins = {canonicalize_name(name): version for name, version in pins.items()}
    extras = PROJECT["project"]["optional-dependencies"].values()
    declared = [*PROJECT["project"]["dependencies"], *(text for extra in extras for text in extra)]
    for requirement in map(Requirement, declared):
        if requirement.name != "cronfan":
            assert pins[canonicalize_name(requirement.name)] in requirement.specifier, requirement


def test_the_extra_all_has_every_other():
    extras = PROJECT["project"]["optional-dependencies"]
    assert Requirement(*extras["all"]).extras == extras.keys() - {"all", "dev"}


@pytest.mark.long
@pytest.mark.timeout(1800)
def test_the_oldest_versions_that_are_declared_work(wheel, environment):
    extras = PROJECT["project"]["optional-dependencies"]
    declared = [PROJECT["project"]["dependencies"], *(extras[name] for name in extras.keys() - {"all", "dev"})]
    oldest = [re.sub(r">=([^,]+).*", r"==\1", requirement) for group in declared for requirement in group]
    install(environment, wheel, *oldest, "httpx", "hypothesis", "pytest", "pytest-django", "pytest-timeout", "trustme")

    run_demo(environment)
    tests = [
        *("unit/test_payloads.py", "unit/test_schedules.py", "unit/test_settings.py", "properties/test_values.py"),
        *("connections/test_urls.py", "cli/test_commands.py", "web/test_api.py", "django/test_project.py"),
    ]
    command = [
        "-m",
        "pytest",
        "-m",
        "not long",
        "-k",
        "not schemathesis and not (django and mysql)",
        "-p",
        "no:cacheprovider",
    ]
    run(environment / "bin" / "python", *command, *(f"tests/{each}" for each in tests), cwd=ROOT)

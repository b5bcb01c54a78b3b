"""The Kubernetes manifests and systemd units agree with the program that they run."""

import configparser
import re
import shlex
import sys
import sysconfig

import pytest
import typer.main
import yaml

from cronfan.settings import Settings
from cronfan_tools.cli import cli
from tests.servers import find_program
from tests.shipping.programs import run
from tests.support.system import ROOT

KUBERNETES, SYSTEMD = ROOT / "deploy" / "kubernetes", ROOT / "deploy" / "systemd"
FILES = yaml.safe_load((KUBERNETES / "kustomization.yaml").read_text())["resources"]
RESOURCES = [each for name in FILES for each in yaml.safe_load_all((KUBERNETES / name).read_text())]
PODS = {
    each["metadata"]["name"]: each["spec"]["template"]["spec"]
    for each in RESOURCES
    if each["kind"] in ("Deployment", "Job")
}
UNITS = sorted(SYSTEMD.glob("*.service"))


def service_section(unit):
    parser = configparser.ConfigParser(interpolation=None)
    parser.read(unit)
    return parser["Service"]


def assert_accepted(arguments):
    """Parses a command line, which raises on an unknown command or option, without running it."""
    name, *options = arguments
    typer.main.get_command(cli).commands[name].make_context(name, options)


def test_the_kustomization_lists_every_manifest():
    assert {*FILES, "kustomization.yaml"} == {path.name for path in KUBERNETES.iterdir()}


@pytest.mark.parametrize("name", PODS)
def test_a_pod_runs_a_real_command_without_privileges(name):
    pod, (container,) = PODS[name], PODS[name]["containers"]
    assert_accepted(container["command"][1:])
    image_user = re.search(r"^USER (\d+)", (ROOT / "deploy" / "Dockerfile").read_text(), re.MULTILINE)[1]
    assert pod["securityContext"]["runAsUser"] == int(image_user) != 0
    assert container["securityContext"]["readOnlyRootFilesystem"]
    assert [mount["mountPath"] for mount in container["volumeMounts"] if not mount.get("readOnly")] == ["/tmp"]


@pytest.mark.parametrize("name", PODS)
def test_no_probe_restarts_a_pod_for_a_database_outage(name):
    (container,) = PODS[name]["containers"]
    for probe in ("livenessProbe", "startupProbe"):
        assert not {"exec", "httpGet"} & container.get(probe, {}).keys()


def test_a_worker_is_not_killed_within_its_grace():
    needed, unit = Settings().shutdown_grace_seconds + 5, service_section(SYSTEMD / "cronfan-worker.service")
    assert PODS["cronfan-worker"]["terminationGracePeriodSeconds"] > needed
    assert int(unit["TimeoutStopSec"]) > needed
    assert unit["KillMode"] == "mixed"


@pytest.mark.parametrize("unit", UNITS, ids=lambda unit: unit.name)
def test_a_unit_runs_a_real_command(unit):
    assert_accepted(shlex.split(service_section(unit)["ExecStart"])[1:])


def test_systemd_accepts_the_units(tmp_path):
    # It also checks that each program exists, so the copies name this environment's.
    for unit in UNITS:
        text = unit.read_text().replace("/opt/cronfan/venv/bin", sysconfig.get_path("scripts"))
        (tmp_path / unit.name).write_text(text)
    # Without this option, a misspelt key is only a warning.
    run(find_program("systemd-analyze"), "verify", "--recursive-errors=no", *tmp_path.iterdir())


@pytest.mark.ci
def test_the_example_is_seeded_before_the_migration_without_which_no_service_starts(tmp_path):
    (seed,), unit = PODS["cronfan-migrate"]["initContainers"], service_section(SYSTEMD / "cronfan-migrate.service")
    (migrate,) = PODS["cronfan-migrate"]["containers"]
    assert seed | {"name": "migrate", "command": ["cronfan", "migrate"]} == migrate
    assert shlex.split(unit["ExecStartPre"])[1:] == seed["command"][1:]

    place = {"cwd": ROOT / "examples" / "billing", "env": {"CRONFAN_DATABASE_URL": f"sqlite:///{tmp_path}/shop.db"}}
    assert "customers are ready" in run(sys.executable, *seed["command"][1:], **place)
    with pytest.raises(AssertionError, match="run `cronfan migrate`"):
        run(sys.executable, "-m", "cronfan_tools", "scheduler", "--app", "billing:app", **place)

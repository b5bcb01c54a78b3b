"""deploy/compose.yaml: what Compose makes of it. `test_image.py` runs its services."""

import json
import re
import shutil

import pytest

from cronfan.settings import Settings
from tests.servers import find_program
from tests.shipping.programs import run
from tests.support.system import ROOT

SERVERS = {"postgres", "rabbitmq"}


def configure(env_file):
    compose = [find_program("docker-compose", "docker-compose"), "--file", ROOT / "deploy" / "compose.yaml"]
    return json.loads(run(*compose, "--env-file", env_file, "config", "--format", "json"))["services"]


def make_secrets(folder):
    run(shutil.copy(ROOT / "deploy" / "make-secrets.sh", folder))
    return folder / ".env"


@pytest.fixture(scope="module")
def services(tmp_path_factory):
    return configure(make_secrets(tmp_path_factory.mktemp("deploy")))


def test_no_secret_has_a_default_and_the_script_makes_each_once(services, tmp_path):
    env_file = make_secrets(tmp_path)
    lines = env_file.read_text().split()
    assert make_secrets(tmp_path).read_text().split() == lines and env_file.stat().st_mode & 0o077 == 0
    assert len({line.partition("=")[2] for line in lines}) == 3
    for line in lines:
        name, _, secret = line.partition("=")
        assert secret not in json.dumps(services)
        env_file.write_text("\n".join(set(lines) - {line}))
        with pytest.raises(AssertionError, match=rf"{name}.*make-secrets\.sh"):
            configure(env_file)


def test_the_servers_are_pinned_to_a_minor_version(services):
    assert all(re.search(r":\d+\.\d+", services[name]["image"]) for name in SERVERS)


def test_ports_are_published_on_loopback_only_and_workers_can_scale(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not {"ports", "container_name", "hostname"} & services["worker"].keys()


def test_every_lasting_service_has_a_health_check_and_the_servers_have_volumes(services):
    unchecked = {name for name, service in services.items() if "healthcheck" not in service}
    assert unchecked == {name for name, service in services.items() if "restart" not in service} == {"migrate", "seed"}
    assert {name for name, service in services.items() if "volumes" in service} == SERVERS


def test_a_worker_is_not_killed_within_its_grace(services):
    assert int(services["worker"]["stop_grace_period"].removesuffix("s")) > Settings().shutdown_grace_seconds + 5


def test_the_workflow_is_valid():
    run(find_program("actionlint", "actionlint"), ROOT / ".github" / "workflows" / "ci.yml")

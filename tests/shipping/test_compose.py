"""deploy/compose.yaml: what Compose makes of it, and its commands run as plain processes."""

import json
import os
import re
import subprocess
import sysconfig
from graphlib import TopologicalSorter
from urllib.error import HTTPError
from urllib.request import Request, urlopen

import pytest

from cronfan.settings import Settings
from tests.servers import find_program, free_port
from tests.shipping.programs import run
from tests.support.system import ROOT

SERVERS = {"postgres", "rabbitmq"}


@pytest.fixture(scope="module")
def services():
    compose = [find_program("docker-compose", "docker-compose"), "--file", ROOT / "deploy" / "compose.yaml"]
    return json.loads(run(*compose, "--env-file", os.devnull, "config", "--format", "json"))["services"]


def test_ports_are_published_on_loopback_only_and_workers_can_scale(services):
    assert {port.get("host_ip") for service in services.values() for port in service.get("ports", [])} == {"127.0.0.1"}
    assert not {"ports", "container_name", "hostname"} & services["worker"].keys()


def test_every_lasting_service_has_a_health_check_and_the_servers_have_volumes(services):
    unchecked = {name for name, service in services.items() if "healthcheck" not in service}
    assert unchecked == {name for name, service in services.items() if "restart" not in service} == {"migrate", "seed"}
    assert {name for name, service in services.items() if "volumes" in service} == SERVERS


def test_a_worker_is_not_killed_within_its_grace(services):
    assert int(services["worker"]["stop_grace_period"].removesuffix("s")) > Settings().shutdown_grace_seconds + 5


@pytest.mark.long
@pytest.mark.timeout(600)
def test_the_commands_bill_every_customer_once(services, new_system):
    system, port = new_system("postgres+rabbitmq"), free_port()
    path = os.pathsep.join([sysconfig.get_path("scripts"), *os.get_exec_path()])
    urls = {f"CRONFAN_{name.upper()}": system.settings[name] for name in ("database_url", "broker_url")}
    started = []

    def on_this_machine(command):
        return [re.sub(r"\b8000\b", str(port), word).replace("0.0.0.0", "127.0.0.1") for word in command]

    def container(name, replica):
        temporary = system.folder / f"{name}-{replica}"
        temporary.mkdir()
        env = services[name]["environment"] | urls | {"PATH": path, "TMPDIR": str(temporary)}
        return {"cwd": ROOT / "examples" / "billing", "env": env}

    order = TopologicalSorter({name: service.get("depends_on", {}) for name, service in services.items()})
    try:
        for name in (name for name in order.static_order() if name not in SERVERS):
            for replica in range(services[name].get("deploy", {}).get("replicas", 1)):
                command, place = on_this_machine(services[name]["command"]), container(name, replica)
                if "restart" in services[name]:
                    started.append((name, place, subprocess.Popen(command, **place)))
                else:
                    run(*command, **place)
        assert sorted(name for name, *_ in started) == ["scheduler", "scheduler", "web", "worker", "worker"]

        for name, place, _ in started:
            check = on_this_machine(services[name]["healthcheck"]["test"][1:])
            system.wait_for(lambda check=check, place=place: subprocess.run(check, **place).returncode == 0, 120, 1)
        system.wait_for(lambda: len(system.runs("bill")) >= 3, 120)
        invoices = len(system.runs("bill")) * system.sql("SELECT count(*) FROM customers")[0][0]
        system.wait_for_count("bill", "done", invoices, 240)
        system.wait_for(lambda: system.count("summary", "done") == len(system.runs("bill")), 240, 0.5)
        assert system.count("charge", "done") == system.count("mail", "done") == invoices
        assert system.sql("SELECT count(*), count(DISTINCT (customer_id, month)) FROM invoices") == [(invoices,) * 2]

        metrics, token = f"http://localhost:{port}/metrics", services["web"]["environment"]["CRONFAN_WEB_TOKEN"]
        with urlopen(Request(metrics, headers={"Authorization": f"Bearer {token}"})) as response:
            assert 'job_name="bill"' in response.read().decode()
        with pytest.raises(HTTPError, match="401"):
            urlopen(metrics)
    finally:
        for *_, process in started:
            process.terminate()
        codes = {process.wait(60) for *_, process in started}
    assert codes == {0}

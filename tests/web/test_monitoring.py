import json
import re
import subprocess
from datetime import timedelta

import httpx
import pytest
import yaml
from prometheus_client.parser import text_string_to_metric_families

from tests.servers import find_program, free_port
from tests.servers.ports import is_listening
from tests.servers.server import Server
from tests.support.system import ROOT
from tests.web.conftest import visitor_of
from tests.web.shop import NOW, shop

MONITORING = ROOT / "deploy/monitoring"
JOBS = """
app.job("tick", schedule=timedelta(seconds=2), catch_up="latest", deadline=5)(lambda ctx: None)

@app.job("mail")
def mail(ctx):
    if ctx.key == "bad":
        raise Reject("no such address")
"""


class Prometheus(Server):
    """Runs the shipped configuration and rules, with another target and token file, and in haste."""

    def __init__(self, target, token_file):
        self._program = find_program("prometheus", "prometheus")
        super().__init__()
        config = yaml.safe_load((MONITORING / "prometheus.yml").read_text())
        config["global"] = {"scrape_interval": "3s", "evaluation_interval": "1s"}
        config["rule_files"] = [str(MONITORING / name) for name in config["rule_files"]]
        (scrape,) = config["scrape_configs"]
        scrape["static_configs"][0]["targets"] = [target]
        scrape["authorization"]["credentials_file"] = str(token_file)
        self._config = self._write("prometheus.yml", yaml.safe_dump(config))

    def _command(self):
        return [self._program, f"--config.file={self._config}", f"--web.listen-address=127.0.0.1:{self.port}"]

    def _is_ready(self):
        return is_listening(self.port) and get(self.port, "/-/ready").is_success

    def values(self, query):
        answer = get(self.port, "/api/v1/query", query=query).raise_for_status().json()
        return [float(series["value"][1]) for series in answer["data"]["result"]]


def get(port, path, **params):
    return httpx.get(f"http://127.0.0.1:{port}{path}", params=params, timeout=60, trust_env=False)


def promtool(*arguments, stdin=None):
    command = [find_program("promtool", "prometheus"), *arguments]
    done = subprocess.run(command, cwd=MONITORING, input=stdin, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr


@pytest.mark.ci
def test_every_rule_passes_its_promtool_test():
    promtool("test", "rules", "alerts_test.yml")
    alerts = re.findall(r"alert: (\w+)", (MONITORING / "alerts.yml").read_text())
    assert set(alerts) == set(re.findall(r"alertname: (\w+)", (MONITORING / "alerts_test.yml").read_text()))


def test_the_metrics_are_right_and_are_those_that_the_rules_and_the_docs_name():
    with shop() as harness:
        text = visitor_of(harness.app).get("/metrics").text
    samples = [sample for family in text_string_to_metric_families(text) for sample in family.samples]
    value = {(sample.name.removeprefix("cronfan_"), *sample.labels.values()): sample.value for sample in samples}
    assert (value["dead_items", "invoices"], value["queued_items", "send-receipt"]) == (2, 4)
    assert value["oldest_due_item_age_seconds", "send-receipt"] == value["outbox_lag_seconds", "send-receipt"] == 4
    assert [value[name, "sync-stock"] for name in ("overdue", "owed_periods", "paused")] == [1, 3, 1]
    assert value["last_success_timestamp_seconds", "expire-carts"] == (NOW - timedelta(minutes=10)).timestamp()
    assert value[("leader",)] == 0
    for file in ("alerts.yml", "grafana.json"):
        assert set(re.findall(r"cronfan_\w+", (MONITORING / file).read_text())) <= {each.name for each in samples}
    manual = (ROOT / "docs/monitoring.md").read_text()
    assert [each.name for each in text_string_to_metric_families(text) if f"`{each.name}`" not in manual] == []
    promtool("check", "metrics", stdin=text)


def test_prometheus_scrapes_a_running_system_and_alerts_once_the_schedulers_stop(new_system, tmp_path):
    system, port, worker_port = new_system("sqlite", lease_seconds=None), free_port(), free_port()
    jobs, token_file = system.deploy(JOBS), tmp_path / "token"
    token_file.write_text("sesame\n")
    for key in ["bad", *range(30)]:
        jobs["mail"].enqueue(key=key)
    scheduler = system.start("scheduler")
    system.start("worker", "--processes", "2", "--metrics-port", str(worker_port))
    web = system.start("web", web_port=port, web_token_file=token_file)
    overdue = 'ALERTS{alertname="CronfanOverdue", alertstate="firing", job_name="tick"}'

    with Prometheus(f"127.0.0.1:{port}", token_file) as prometheus:

        def expect(query, values):
            system.wait_for(lambda: prometheus.values(query) == values, 120, every=0.5)

        expect('cronfan_handler_duration_seconds_count{job_name="mail"}', [31])
        expect('cronfan_dead_items{job="cronfan", job_name="mail"}', [1])
        expect("cronfan_workers", [2])
        expect('count(cronfan_last_success_timestamp_seconds{job_name="tick"})', [1])
        expect("cronfan_leader", [1])
        expect(overdue, [])
        assert get(port, "/metrics").status_code == 401
        assert 'cronfan_handler_duration_seconds_count{job_name="mail"} 31.0' in get(worker_port, "/metrics").text
        for panel in json.loads((MONITORING / "grafana.json").read_text())["panels"]:
            query = panel["targets"][0]["expr"].replace("$job_name", ".*").replace("$__rate_interval", "1m")
            system.wait_for(lambda query=query: prometheus.values(query), every=0.5)

        assert scheduler.stop() == 0
        expect("cronfan_leader", [0])
        expect(overdue, [1])
    assert web.stop() == 0

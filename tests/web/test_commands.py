import re
import socket
import sys

import httpx
import pytest

from cronfan import App
from cronfan.errors import ConfigError, CronfanError
from cronfan_tools.cli import web
from cronfan_tools.metrics import serve_metrics
from tests.servers import free_port
from tests.web.conftest import act


@pytest.fixture
def taken_port():
    with socket.create_server(("127.0.0.1", 0)) as holder:
        yield holder.getsockname()[1]


def test_dev_serves_the_dashboard_on_another_port_if_its_own_is_taken(new_system, taken_port):
    system = new_system("sqlite", lease_seconds=None, web_read_only="true", web_allowed_hosts="a.example, b.example")
    system.deploy('app.job("mail")(lambda ctx: None)')["mail"].enqueue()
    dev = system.start("dev", "--port", str(taken_port))
    link = system.wait_for(lambda: re.search(r"Sign in: (http://\S+)\n", dev.log), 120)[1]
    page = httpx.get(link, headers={"Host": "b.example"}, follow_redirects=True, timeout=60, trust_env=False)
    assert "/jobs/mail" in page.text and "read-only" in page.text
    system.wait_for_count("mail", "done", 1)
    assert dev.stop() == 0


def test_a_taken_port_is_explained(taken_port, monkeypatch):
    monkeypatch.setattr(web, "configure_logging", lambda settings: None)
    with pytest.raises(CronfanError, match="another --port"):
        web.web(port=taken_port)
    with pytest.raises(ConfigError, match="another --metrics-port"):
        serve_metrics(App(), "127.0.0.1", taken_port)


def test_a_missing_extra_is_named(monkeypatch):
    monkeypatch.setitem(sys.modules, "uvicorn", None)
    with pytest.raises(CronfanError, match="`web` extra"):
        web.web()


@pytest.mark.ci
def test_the_printed_link_signs_a_browser_in(new_system, new_page):
    system, port = new_system("sqlite"), free_port()
    system.deploy('app.job("mail")(lambda ctx: None)')
    web, page = system.start("web", "--port", str(port)), new_page()
    link = system.wait_for(lambda: re.search(r"Sign in: (http://\S+)\n", web.log), 120)[1]
    assert page.goto(f"http://127.0.0.1:{port}/jobs/mail").status == 401

    page.goto(link)
    assert page.url == f"http://127.0.0.1:{port}/"
    page.get_by_role("link", name="mail", exact=True).click()
    act(page, "Pause", "Pause")
    assert [job.paused for job in system.status().jobs] == [True]

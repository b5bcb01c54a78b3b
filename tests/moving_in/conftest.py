import importlib
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

import pytest

from cronfan import App
from cronfan_tools.cli import main
from tests.support.system import ROOT


@pytest.fixture
def app():
    return App()


@pytest.fixture
def load_example(monkeypatch):
    """Imports an example afresh, so that it reads the test's environment."""
    folders = []

    def load(folder, module):
        folders.append(ROOT / "examples" / folder)
        monkeypatch.syspath_prepend(folders[-1])
        return importlib.import_module(module)

    yield load
    for folder in folders:
        for path in folder.glob("*.py"):
            sys.modules.pop(path.stem, None)


@pytest.fixture
def billing(load_example):
    return load_example("billing", "billing")


@pytest.fixture
def import_crontab(tmp_path, capsys):
    """Runs the command, in this process, on a crontab given as text or bytes."""

    def run(crontab, *options):
        path = tmp_path / "crontab"
        path.write_bytes(crontab if isinstance(crontab, bytes) else crontab.encode())
        with pytest.raises(SystemExit) as stopped:
            main(["import-crontab", str(path), *options])
        out, err = capsys.readouterr()
        jobs = json.loads(out) if out and "--json" in options else None
        return SimpleNamespace(code=stopped.value.code, out=out, err=err, jobs=jobs)

    return run


class _Recording(BaseHTTPRequestHandler):
    def do_GET(self):
        body = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        request = SimpleNamespace(path=self.path, key=self.headers["Idempotency-Key"], json=json.loads(body or "null"))
        self.server.requests.append(request)
        status, reply = self.server.answer(request)
        self.send_response(status)
        self.end_headers()
        self.wfile.write(json.dumps(reply).encode())

    do_POST = do_GET

    def log_message(self, *_):
        pass


@pytest.fixture
def partner(monkeypatch):
    """The ERP or CRM of the examples. It keeps its `requests`, and replies with `answer(request)`."""
    with ThreadingHTTPServer(("127.0.0.1", 0), _Recording) as server:
        server.requests, server.answer = [], lambda request: (200, {})
        threading.Thread(target=server.serve_forever, args=(0.02,)).start()
        for name in ("ERP_URL", "CRM_URL"):
            monkeypatch.setenv(name, f"http://127.0.0.1:{server.server_port}")
        monkeypatch.setenv("no_proxy", "127.0.0.1")
        yield server
        server.shutdown()

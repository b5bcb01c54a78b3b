"""A chat service and a mail server on loopback, which keep the alerts that they get."""

import json
import threading
from contextlib import contextmanager
from email import message_from_bytes, policy
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from types import SimpleNamespace

from aiosmtpd.controller import Controller

from tests.servers.ports import free_port


@contextmanager
def chat_service():
    """Set `status` to have it refuse, and clear `awake` to have it hang and then drop the request."""
    chat = SimpleNamespace(messages=[], status=200, requests=0, awake=threading.Event())
    chat.awake.set()

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            message = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            chat.requests += 1
            if not chat.awake.is_set():
                chat.awake.wait()
                return
            if (status := chat.status) < 300:
                chat.messages.append(message)
            self.send_response(status)
            self.end_headers()

        def log_message(self, *_):
            pass

    with ThreadingHTTPServer(("127.0.0.1", free_port()), Handler) as server:
        chat.address = f"127.0.0.1:{server.server_port}"
        chat.url = f"json://{chat.address}/hooks/s3cret-path"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        try:
            yield chat
        finally:
            chat.awake.set()
            server.shutdown()


@contextmanager
def mail_server():
    port, messages = free_port(), []

    async def keep(server, session, envelope):
        messages.append(message_from_bytes(envelope.content, policy=policy.default))
        return "250 OK"

    controller = Controller(SimpleNamespace(handle_DATA=keep), "127.0.0.1", port, server_hostname="localhost")
    controller.start()
    try:
        url = f"mailto://127.0.0.1:{port}?from=cronfan@example.com&to=ops@example.com"
        yield SimpleNamespace(messages=messages, url=url)
    finally:
        controller.stop()

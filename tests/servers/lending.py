"""One server for all processes of a test run: the first process lends it, and the others borrow it."""

import contextlib
import secrets
import threading
from multiprocessing.connection import Client, Listener

from .ports import HOST, free_port


class Lender:
    """Answers `borrow(lender.address, name)` with a copy of `get(name)`, or with the error that it raises."""

    def __init__(self, get):
        self._get = get
        port, key = free_port(), secrets.token_bytes(16)
        self.address = (port, key)
        self._listener = Listener((HOST, port), backlog=64, authkey=key)
        threading.Thread(target=self._serve, daemon=True).start()

    def _serve(self):
        while True:
            with contextlib.suppress(ConnectionError, EOFError), self._listener.accept() as borrower:
                name = borrower.recv()
                try:
                    borrower.send(self._get(name))
                except Exception as error:
                    borrower.send(error)


def borrow(address, name):
    port, key = address
    with Client((HOST, port), authkey=key) as lender:
        lender.send(name)
        answer = lender.recv()
    if isinstance(answer, Exception):
        raise answer
    return answer

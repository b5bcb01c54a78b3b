"""One connection to RabbitMQ, driven by a thread of its own.

pika's own thread-safe Connection hands each message to its thread separately, which is slow. A Link hands over a batch.
"""

import contextlib
import threading
from collections.abc import Callable
from concurrent.futures import Future, InvalidStateError
from typing import Any

import pika

from cronfan.broker.parameters import connection_parameters, strict_check_remedy
from cronfan.errors import BrokerError
from cronfan.model import urls
from cronfan.model.masking import redact
from cronfan.settings import Settings

_REPLY_SECONDS = 10


def connect(settings: Settings, name: str) -> "Link":
    """Connect to the first of the broker's nodes that answers."""
    problems = []
    for url in urls.broker_urls(settings.broker_url):
        parameters = connection_parameters(url, settings, name)
        try:
            return Link(parameters)
        except BrokerError as error:
            problems.append(f"{parameters.host}:{parameters.port}: {error}")
    raise BrokerError(f"RabbitMQ at {'; '.join(problems)}")


class Link:
    def __init__(self, parameters: pika.URLParameters) -> None:
        self.closed = threading.Event()
        self.blocked = False
        """Whether the broker has stopped reading, because of a memory or disk alarm."""
        self.reason = "the connection is closed"
        self._waiting: dict[Future[Any], object] = {}
        opened: Future[Any] = Future()
        self._waiting[opened] = None
        self._connection = pika.SelectConnection(
            parameters,
            on_open_callback=opened.set_result,
            on_open_error_callback=self._on_close,
            on_close_callback=self._on_close,
        )
        self._connection.add_on_connection_blocked_callback(lambda *_: setattr(self, "blocked", True))
        self._connection.add_on_connection_unblocked_callback(lambda *_: setattr(self, "blocked", False))
        threading.Thread(target=self._run, name="cronfan-amqp", daemon=True).start()
        self.wait(opened, (parameters.stack_timeout or _REPLY_SECONDS) + 1)

    def post(self, action: Callable[[], object]) -> None:
        """Run `action` on the connection's thread, the only one that may touch pika. After a close, do nothing."""
        if not self.closed.is_set():
            with contextlib.suppress(OSError, AssertionError, AttributeError):
                self._connection.ioloop.add_callback_threadsafe(action)

    def start(self, request: Callable[[Callable[[Any], None]], object], channel: object = None) -> Future[Any]:
        """Run `request(reply)` on the connection's thread. The future fails if the channel or connection closes."""
        future: Future[Any] = Future()
        self._waiting[future] = channel

        def reply(value: Any) -> None:
            if not future.done():
                future.set_result(value)

        def send() -> None:
            try:
                request(reply)
            except Exception as error:
                _fail(future, _explain(error))

        self.post(send)
        if self.closed.is_set():
            _fail(future, self.reason)
        return future

    def wait(self, future: Future[Any], seconds: float = _REPLY_SECONDS) -> Any:
        try:
            return future.result(seconds)
        except TimeoutError:
            raise BrokerError(f"no answer within {seconds:g} s") from None
        finally:
            self._waiting.pop(future, None)

    def call(self, request: Callable[[Callable[[Any], None]], object], channel: object = None) -> Any:
        return self.wait(self.start(request, channel))

    def channel(self) -> Any:
        def request(reply: Callable[[Any], None]) -> None:
            self._connection.channel(on_open_callback=reply).add_on_close_callback(self._on_channel_close)

        return self.call(request)

    def close_channel(self, channel: Any) -> None:
        self.post(lambda: channel.is_open and channel.close())

    def close(self) -> None:
        """Waits only briefly. If the broker is silent, the heartbeat or the blocked time-out ends the thread later."""
        self.post(lambda: self._connection.close() if self._connection.is_open else None)
        self.closed.wait(0.5)

    def _run(self) -> None:
        try:
            self._connection.ioloop.start()
        except Exception as error:
            self._on_close(self._connection, error)
        finally:
            self._connection.ioloop.close()

    def _on_channel_close(self, channel: object, reason: BaseException) -> None:
        for future, its_channel in list(self._waiting.items()):
            if its_channel is channel:
                _fail(future, _explain(reason))

    def _on_close(self, connection: Any, reason: BaseException | str) -> None:
        self.reason = _explain(reason)
        self.closed.set()
        for future in list(self._waiting):
            _fail(future, self.reason)
        connection.ioloop.stop()


def _fail(future: Future[Any], reason: str) -> None:
    with contextlib.suppress(InvalidStateError):
        future.set_exception(BrokerError(reason))


def _explain(error: Any) -> str:
    """The innermost cause. pika wraps it in up to three layers whose own text is empty."""
    while True:
        inner = getattr(error, "exception", None) or next(iter(getattr(error, "exceptions", None) or ()), None)
        inner = inner or next((arg for arg in getattr(error, "args", ()) if isinstance(arg, BaseException)), None)
        if remedy := strict_check_remedy(error):
            return f"{error}{remedy}"
        if inner is None:
            return redact(str(getattr(error, "reply_text", None) or error) or type(error).__name__)
        error = inner

"""A TCP proxy whose connections a test can cut or silence, leaving the server behind it untouched."""

import asyncio
import contextlib
import socket
import threading

from .ports import HOST, free_port, release_port, with_port
from .server import Service


class Link:
    """One connection through the proxy. `client_port` is the port of the client's end, as psutil lists it."""

    def __init__(self, to_client):
        self.client_port = to_client.get_extra_info("peername")[1]
        self.transports = [to_client.transport]
        self.silent = False
        self.recording = None

    def record(self):
        """Returns a buffer that gets what the client sends from now on."""
        self.recording = bytearray()
        return self.recording

    def silence(self):
        """Acknowledge every packet and pass nothing on, in either direction: not even that one side has closed."""
        self.silent = True


class Proxy(Service):
    """New connections go to the port `target`, which a test may change. It listens on `network`, or on loopback.

    In a network of its own it can listen `at` any port.
    """

    def __init__(self, port, network=None, at=None):
        self._network = network
        self.port = at or free_port()
        self.target = port
        self._links = []
        self._trap = None
        self._thread = None

    def rewrite(self, url):
        return with_port(url, self.port, self._network.host if self._network else HOST)

    def start(self):
        if not self._thread:
            listener = self._network.listen(self.port) if self._network else socket.create_server((HOST, self.port))
            serving = threading.Event()
            self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, serving)], daemon=True)
            self._thread.start()
            serving.wait()
        return self

    def cut(self):
        """Drop every open connection. New ones are still accepted."""
        if self._thread:
            asyncio.run_coroutine_threadsafe(self._cut(), self._loop).result()

    @property
    def links(self):
        """The open connections that still work, oldest first."""
        return [link for link in self._links.copy() if not link.silent]

    def silence(self):
        """Silence every open connection. New ones work."""
        for link in self.links:
            link.silence()

    def silence_sender_of(self, fragment):
        """Silence the next connection whose client sends these bytes, unencrypted. Returns an event that says when."""
        self._trap = fragment, (sprung := threading.Event())
        return sprung

    def stop(self):
        """Drop every open connection, and refuse new ones."""
        if self._thread:
            self._loop.call_soon_threadsafe(self._stopping.set)
            self._thread.join()
            self._thread = None

    kill = stop

    def close(self):
        self.stop()
        release_port(self.port)

    async def _serve(self, listener, serving):
        self._loop, self._stopping = asyncio.get_running_loop(), asyncio.Event()
        server = await asyncio.start_server(self._forward, sock=listener)
        serving.set()
        await self._stopping.wait()
        server.close()
        await self._cut()

    async def _cut(self):
        links, self._links = self._links, []
        for link in links:
            for transport in link.transports:
                transport.abort()
        await asyncio.sleep(0)  # sockets close on the loop's next turn

    async def _forward(self, from_client, to_client):
        # asyncio sets this only on sockets that it made; without it, small replies wait 40 ms.
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self._links.append(link := Link(to_client))
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection(HOST, self.target)
                link.transports.append(to_server.transport)
                await asyncio.gather(
                    self._copy(link, from_client, to_server, is_request=True),
                    self._copy(link, from_server, to_client, is_request=False),
                )
        finally:
            if link in self._links:
                self._links.remove(link)
            for transport in link.transports:
                transport.close()

    async def _copy(self, link, reader, writer, *, is_request):
        with contextlib.suppress(OSError):
            while data := await reader.read(65536):
                if is_request and not link.silent and self._trap and self._trap[0] in data:
                    link.silence()
                    self._trap[1].set()
                    self._trap = None
                if is_request and link.recording is not None:
                    link.recording += data
                if not link.silent:
                    writer.write(data)
                    await writer.drain()
        if not link.silent:
            writer.close()

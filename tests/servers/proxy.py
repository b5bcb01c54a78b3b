"""A TCP proxy whose connections a test can cut, leaving the server behind it untouched."""

import asyncio
import contextlib
import socket
import threading

from .ports import HOST, free_port, release_port, with_port
from .server import Service


class Proxy(Service):
    def __init__(self, port):
        self.port = free_port()
        self._target = port
        self._transports = set()
        self._thread = None

    def rewrite(self, url):
        return with_port(url, self.port)

    def start(self):
        if not self._thread:
            listener = socket.create_server((HOST, self.port))
            serving = threading.Event()
            self._thread = threading.Thread(target=asyncio.run, args=[self._serve(listener, serving)], daemon=True)
            self._thread.start()
            serving.wait()
        return self

    def cut(self):
        """Drop every open connection. New ones are still accepted."""
        if self._thread:
            asyncio.run_coroutine_threadsafe(self._cut(), self._loop).result()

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
        for transport in list(self._transports):
            transport.abort()
        await asyncio.sleep(0)  # sockets close on the loop's next turn

    async def _forward(self, from_client, to_client):
        # asyncio sets this only on sockets that it made; without it, small replies wait 40 ms.
        to_client.get_extra_info("socket").setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        transports = {to_client.transport}
        self._transports |= transports
        try:
            with contextlib.suppress(OSError, asyncio.CancelledError):
                from_server, to_server = await asyncio.open_connection(HOST, self._target)
                transports.add(to_server.transport)
                self._transports |= transports
                await asyncio.gather(_copy(from_client, to_server), _copy(from_server, to_client))
        finally:
            self._transports -= transports
            for transport in transports:
                transport.close()


async def _copy(reader, writer):
    with contextlib.suppress(OSError), contextlib.closing(writer):
        while data := await reader.read(65536):
            writer.write(data)
            await writer.drain()

"""Two private network namespaces, joined by a cable that can drop every packet. The machine's own is left alone."""

import ctypes
import functools
import os
import socket
import subprocess
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager

from .programs import Unavailable, find_program

_CLONE_NEWNET = 0x40000000
_NOBODYS_MAC = "02:00:00:00:00:99"


class _Namespace:
    """It lasts as long as a process that waits for its input to close, so it ends with the test whatever happens."""

    def __init__(self, stack, number):
        self.address, self.mac = f"192.0.2.{number}", f"02:00:00:00:00:0{number}"
        command = [find_program("unshare"), "--net", "sh", "-c", "echo made; exec cat"]
        holder = subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.STDOUT)
        self.pid = stack.enter_context(holder).pid
        if (answer := holder.stdout.readline()) != b"made\n":
            raise Unavailable(f"This machine allows no network namespace: {answer.decode()}")
        self.path = f"/proc/{self.pid}/ns/net"
        self.prefix = [find_program("nsenter"), f"--net={self.path}"]

    def ip(self, *commands):
        done = subprocess.run(
            [*self.prefix, find_program("ip"), "-batch", "-"], input="\n".join(commands), capture_output=True, text=True
        )
        if done.returncode:
            raise Unavailable(f"This machine allows no virtual network: {done.stderr}")


class Network:
    """A command that starts with `prefix` runs at the far end. It reaches only what `listen`s at `host`."""

    def __enter__(self):
        with ExitStack() as stack:
            self._near, self._far = near, far = _Namespace(stack, 1), _Namespace(stack, 2)
            near.ip(f"link add cable address {near.mac} type veth peer name cable address {far.mac} netns {far.pid}")
            for end in (near, far):
                end.ip(f"address add {end.address}/24 dev cable", "link set cable up", "link set lo up")
            self.host, self.prefix, self._hosts = near.address, far.prefix, 2
            self._stack = stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def add_host(self):
        """One more namespace, with a cable of its own to `host`."""
        self._hosts += 1
        near, new, cable = self._near, _Namespace(self._stack, self._hosts), f"cable{self._hosts}"
        near.ip(f"link add {cable} type veth peer name cable netns {new.pid}")
        near.ip(f"address add {near.address} peer {new.address} dev {cable}", f"link set {cable} up")
        new.ip(f"address add {new.address} peer {near.address} dev cable", "link set cable up", "link set lo up")
        return new

    def listen(self, port):
        def in_namespace():
            with open(self._near.path) as namespace:
                if ctypes.CDLL(None, use_errno=True).setns(namespace.fileno(), _CLONE_NEWNET):
                    raise OSError(ctypes.get_errno(), os.strerror(ctypes.get_errno()))
            return socket.create_server((self.host, port))

        # Only this thread moves. The socket stays in the namespace in which it was made.
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(in_namespace).result()

    @contextmanager
    def dropping_packets(self):
        """Both ends send to a hardware address that nobody has. A link that is down would give them an error."""
        self._address_frames(_NOBODYS_MAC, _NOBODYS_MAC)
        try:
            yield
        finally:
            self._address_frames(self._far.mac, self._near.mac)

    def _address_frames(self, to_far, to_near):
        self._near.ip(f"neighbour replace {self._far.address} lladdr {to_far} dev cable nud permanent")
        self._far.ip(f"neighbour replace {self._near.address} lladdr {to_near} dev cable nud permanent")


@functools.cache
def has_namespaces():
    try:
        with Network():
            return True
    except Unavailable:
        return False

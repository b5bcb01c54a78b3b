"""Loopback ports that stay ours while their server is down."""

import random
import socket
from urllib.parse import urlsplit

HOST = "127.0.0.1"

# Below the range that kernels use for outgoing connections, one of which could take a stopped server's port.
_RANGE = range(15000, 32000)
_random = random.SystemRandom()
_reservations = {}


def free_port():
    """Return a TCP port that no other caller gets, in any process, until this one ends or releases it."""
    for port in _random.sample(_RANGE, 500):
        # The UDP port of the same number is the lock: it works across users, and the kernel frees it when we die.
        reservation = socket.socket(type=socket.SOCK_DGRAM)
        try:
            reservation.bind((HOST, port))
            with socket.socket() as probe:
                probe.bind((HOST, port))
        except OSError:
            reservation.close()
        else:
            _reservations[port] = reservation
            return port
    raise RuntimeError(f"Found no free port between {_RANGE.start} and {_RANGE.stop}.")


def release_port(port):
    if reservation := _reservations.pop(port, None):
        reservation.close()


def is_listening(port):
    with socket.socket() as probe:
        probe.settimeout(1)
        return probe.connect_ex((HOST, port)) == 0


def with_port(url, port, host=HOST):
    """Return the same URL, aimed at another port."""
    parts = urlsplit(url)
    login, at, _ = parts.netloc.rpartition("@")
    return parts._replace(netloc=f"{login}{at}{host}:{port}").geturl()

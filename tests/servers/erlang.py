"""Where RabbitMQ and its Erlang are installed, and the name server that Erlang nodes need."""

import secrets
from dataclasses import dataclass
from pathlib import Path

from .ports import HOST
from .programs import Unavailable, conda_environment, on_machine
from .server import Server


@dataclass(frozen=True)
class Installation:
    scripts: Path
    erlang: Path


def find_rabbitmq(version):
    if version not in ("4", "3.10"):
        raise ValueError(f'version must be "4" or "3.10", not {version!r}.')
    # The packages' own scripts: the wrappers on PATH switch user and use the machine's data folder.
    packaged = sorted(Path("/usr/lib/rabbitmq/lib").glob(f"rabbitmq_server-{version}.*/sbin"))
    if packaged and (erl := on_machine("erl")):
        return Installation(packaged[-1], erl.resolve().parent)
    if version == "3.10":
        raise Unavailable("RabbitMQ 3.10 is not installed. On Debian 12: apt-get install rabbitmq-server")
    prefix = conda_environment("rabbitmq-server=4.2")
    return Installation(prefix / "lib/rabbitmq/sbin", prefix / "lib/erlang/bin")


class Epmd(Server):
    """Left to itself, Erlang starts one that listens on every interface and never exits.

    Nodes that share one also share its cookie, so they can form a cluster.
    """

    def __init__(self, installation):
        super().__init__()
        self._program = installation.erlang / "epmd"
        self.cookie = secrets.token_hex(16)

    def _command(self):
        return [self._program, "-address", HOST, "-port", str(self.port)]

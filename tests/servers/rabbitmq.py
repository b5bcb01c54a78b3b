"""A private RabbitMQ node."""

import base64
import http.client
import json
import os
import secrets
import shutil
import subprocess

from .erlang import Epmd, find_rabbitmq
from .ports import HOST, is_listening
from .server import PATIENCE_SECONDS, Server

# For the server and its command-line tools alike: our epmd, loopback only, and no spinning while idle.
_ERLANG_FLAGS = "-start_epmd false -kernel inet_dist_use_interface {127,0,0,1} +sbwt none +sbwtdcpu none +sbwtdio none"


class RabbitMQ(Server):
    """`config` holds extra lines for rabbitmq.conf. `joins` is a node whose cluster this one enters."""

    def __init__(self, version="4", management=False, tls=False, config="", *, joins=None):
        self._installation = find_rabbitmq(version)
        super().__init__()
        self.version = version
        self.name = f"rabbit{self.port}@localhost"
        self.user = "cronfan"
        self.password = joins.password if joins else secrets.token_hex(12)
        self._joins = joins
        self._epmd = joins._epmd if joins else Epmd(self._installation)
        self._config = config
        self._vhosts = []
        self._distribution_port = self._reserve_port()
        self._management_port = self._reserve_port() if management else None
        self._tls_port = self._reserve_port() if tls else None
        self.url = self.url_for("/")
        self.management_url = f"http://{HOST}:{self._management_port}" if management else None
        self.tls_url = f"amqps://{self.user}:{self.password}@{HOST}:{self._tls_port}/%2F" if tls else None
        self.ca_file = self.folder / "ca.pem" if tls else None

    def url_for(self, vhost):
        return f"amqp://{self.user}:{self.password}@{HOST}:{self.port}/{vhost.replace('/', '%2F')}"

    def create_vhost(self):
        name = f"test_{secrets.token_hex(6)}"
        self._add_vhost(name)
        self._vhosts.append(name)
        return self.url_for(name)

    def drop_vhost(self, url):
        name = url.rpartition("/")[2]
        self._evaluate(f'rabbit_vhost:delete(<<"{name}">>, <<"{self.user}">>)')
        self._vhosts.remove(name)

    def wipe(self):
        """Come back with an empty disk. The user and the vhosts are made again, so every URL still works."""
        self.kill()
        shutil.rmtree(self.folder / "data")
        self.start()
        for name in self._vhosts:
            self._add_vhost(name)

    def ctl(self, *arguments):
        """Run rabbitmqctl, and return what it printed."""
        return self._run(self._installation.scripts / "rabbitmqctl", "--quiet", *map(str, arguments))

    def memory_alarm(self, on):
        """Raise or clear the alarm that blocks publishers, and wait until it is so."""
        if self.borrowed:
            raise RuntimeError("An alarm would block the other tests on this broker. Use the fixture own_broker.")
        self._evaluate(f"vm_memory_monitor:set_vm_memory_high_watermark({'{absolute, 1}' if on else 0.6})")
        self._wait_for(lambda: ("memory" in self._evaluate("rabbit_alarm:get_alarms()")) == on, "switch its alarm")

    def api(self, method, path, body=None):
        """Call the management API. `path` is "/api/queues" or just "queues"; an empty reply gives None."""
        if not self.management_url:
            raise RuntimeError("The management API needs RabbitMQ(management=True).")
        login = base64.b64encode(f"{self.user}:{self.password}".encode()).decode()
        connection = http.client.HTTPConnection(HOST, self._management_port, timeout=PATIENCE_SECONDS)
        try:
            connection.request(
                method,
                "/api/" + path.lstrip("/").removeprefix("api/"),
                None if body is None else json.dumps(body),
                {"Authorization": f"Basic {login}", "Content-Type": "application/json"},
            )
            response = connection.getresponse()
            text = response.read().decode()
        finally:
            connection.close()
        if response.status >= 400:
            raise RuntimeError(f"{method} {path} gave {response.status}: {text}")
        return json.loads(text) if text else None

    def launch(self):
        self._epmd.start()
        super().launch()

    def close(self):
        super().close()
        if not self._joins:
            self._epmd.close()

    def _add_vhost(self, name):
        vhost, user, everything = f'<<"{name}">>', f'<<"{self.user}">>', '<<".*">>'
        self._evaluate(
            f"ok = rabbit_vhost:add({vhost}, {user}),"
            f"ok = rabbit_auth_backend_internal:set_permissions("
            f"{user}, {vhost}, {everything}, {everything}, {everything}, {user}),"
            "catch mnesia:sync_log()"  # or a kill straight after could lose it
        )

    def _evaluate(self, expression):
        """Like `rabbitmqctl eval`, without the second that it takes to boot."""
        command = [self._installation.erlang / "erl_call", "-address", f"{HOST}:{self._distribution_port}", "-r", "-e"]
        options = {"env": self._environment(), "capture_output": True, "text": True, "timeout": PATIENCE_SECONDS}

        def call():
            # On a loaded machine the node can miss the deadline of the handshake, before anything was evaluated.
            done = subprocess.run(command, input=f"{expression}.\n", **options)
            return None if "failed to connect" in done.stderr else done

        result = self._wait_for(call, "take a call")
        if not result.stdout.startswith("{ok,"):
            raise RuntimeError(f"RabbitMQ could not evaluate {expression}:\n{result.stdout}{result.stderr}")
        return result.stdout

    def _prepare(self):
        self._write(".erlang.cookie", self._epmd.cookie).chmod(0o400)
        self._write("enabled_plugins", "[rabbitmq_management]." if self.management_url else "[].")
        self._write("rabbitmq.conf", "\n".join([*self._settings(), self._config, ""]))
        # Time-outs are noticed, and the UI's depths refreshed, only on these ticks: by default every 60 s and 5 s.
        ticks = ["{channel_tick_interval, 250}"] if "consumer_timeout" in self._config else []
        ticks += ["{quorum_tick_interval, 1000}"] if self.management_url else []
        self._write("advanced.config", f"[{{rabbit, [{', '.join(ticks)}]}}].")
        if self.tls_url:
            self._issue_certificate()

    def _settings(self):
        yield f"listeners.tcp.1 = {HOST}:{self.port}"
        yield f"distribution.listener.interface = {HOST}"
        yield f"default_user = {self.user}"
        yield f"default_pass = {self.password}"
        if self.management_url:
            yield f"management.tcp.ip = {HOST}"
            yield f"management.tcp.port = {self._management_port}"
            yield "collect_statistics_interval = 1000"
        if self.tls_url:
            yield f"listeners.ssl.1 = {HOST}:{self._tls_port}"
            yield f"ssl_options.cacertfile = {self.ca_file}"
            yield f"ssl_options.certfile = {self.folder / 'certificate.pem'}"
            yield f"ssl_options.keyfile = {self.folder / 'key.pem'}"
            yield "ssl_options.verify = verify_none"
            yield "ssl_options.fail_if_no_peer_cert = false"
        if self._joins:
            yield "cluster_formation.peer_discovery_backend = classic_config"
            yield f"cluster_formation.classic_config.nodes.1 = {self._joins.name}"
            yield f"cluster_formation.classic_config.nodes.2 = {self.name}"

    def _issue_certificate(self):
        import trustme  # slow to import, and few tests need it

        authority = trustme.CA()
        certificate = authority.issue_cert(HOST, "localhost")
        authority.cert_pem.write_to_path(self.ca_file)
        certificate.cert_chain_pems[0].write_to_path(self.folder / "certificate.pem")
        certificate.private_key_pem.write_to_path(self.folder / "key.pem")

    def _environment(self):
        inherited = super()._environment()
        return inherited | {
            "PATH": os.pathsep.join([str(self._installation.erlang), inherited["PATH"]]),
            "ERL_AFLAGS": _ERLANG_FLAGS,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self._epmd.port),
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self._distribution_port),
            "RABBITMQ_CTL_DIST_PORT_MIN": "0",
            "RABBITMQ_CTL_DIST_PORT_MAX": "0",
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "absent.conf"),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_CONFIG_FILES": str(self.folder / "absent.d"),
            "RABBITMQ_ADVANCED_CONFIG_FILE": str(self.folder / "advanced.config"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RABBITMQ_SCHEDULER_BIND_TYPE": "u",  # not pinned to cores, which it shares with the tests
            "RUNNING_UNDER_SYSTEMD": "true",  # the start script then becomes the server, rather than its parent
        }

    def _command(self):
        return [self._installation.scripts / "rabbitmq-server"]

    def _is_ready(self):
        ports = filter(None, [self.port, self._management_port, self._tls_port])
        return all(map(is_listening, ports)) and "true" in self._evaluate("rabbit:is_running()")

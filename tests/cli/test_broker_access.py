"""Getting into RabbitMQ: URLs as others write them, private certificates, and permissions."""

import re
import secrets
import shlex
import socket
import ssl
import subprocess
import threading
from contextlib import closing
from http.server import BaseHTTPRequestHandler, HTTPServer

import pytest

from cronfan import ConfigError
from cronfan.broker.link import connect
from cronfan.broker.management import Management, management_url
from cronfan.broker.parameters import connection_parameters
from cronfan.errors import BrokerError
from cronfan.settings import load_settings
from tests.servers import RabbitMQ, find_program, free_port

JOB = 'app.job("work")(lambda ctx: None)'


def openssl(folder, arguments):
    subprocess.run([find_program("openssl"), *shlex.split(arguments)], cwd=folder, check=True, capture_output=True)


class HomeMadeCertificates(RabbitMQ):
    """Its authority comes from plain `openssl req -x509`, and so has no keyUsage."""

    def _issue_certificate(self):
        new_key = "-newkey rsa:2048 -nodes -keyout"
        openssl(self.folder, f"req -x509 {new_key} ca.key -subj /CN=shop-ca -out ca.pem")
        names = "-addext subjectAltName=IP:127.0.0.1,DNS:mq.test -addext basicConstraints=CA:FALSE"
        signed = "-CA ca.pem -CAkey ca.key"
        openssl(self.folder, f"req -x509 {new_key} key.pem -subj /CN=mq {names} {signed} -out certificate.pem")


@pytest.fixture(scope="module")
def secure_broker():
    with HomeMadeCertificates(tls=True) as server:
        yield server


@pytest.fixture
def tls_checks(monkeypatch):
    """Chooses whether certificates are checked strictly, which is the default from Python 3.13."""
    create = ssl.create_default_context

    def choose(*, strict):
        def context(**options):
            made = create(**options)
            made.verify_flags &= ~ssl.VERIFY_X509_STRICT
            made.verify_flags |= ssl.VERIFY_X509_STRICT if strict else 0
            return made

        monkeypatch.setattr(ssl, "create_default_context", context)

    return choose


def connects(url):
    with closing(connect(load_settings(broker_url=url), "test")) as link:
        return link.channel().is_open


def test_options_of_other_clients_are_honoured(shared_server):
    url = f"{shared_server('rabbitmq').create_vhost()}?heartbeat_interval=30&connection_timeout=20000&channelMax=99"
    parameters = connection_parameters(url, load_settings(), "test")
    assert (parameters.heartbeat, parameters.socket_timeout, parameters.channel_max) == (30, 20, 99)
    assert connects(f"{url}&auth_mechanism=plain")


def test_asking_for_verification_gives_it():
    url = "amqps://me:pw@10.0.0.7?verify=verify_peer&server_name_indication=mq.test"
    tls = connection_parameters(url, load_settings(), "test").ssl_options
    assert (tls.context.verify_mode, tls.context.check_hostname) == (ssl.CERT_REQUIRED, True)
    assert tls.server_hostname == "mq.test"


@pytest.mark.long
@pytest.mark.parametrize(
    "query",
    [
        "verify=verify_peer&cacertfile={ca}",
        "cacertfile={ca}&verify=verify_peer&fail_if_no_peer_cert=true&server_name_indication=mq.test",
        "cacertfile={ca}&heartbeat=30&connection_timeout=30000&channel_max=100&auth_mechanism=plain",
        "ssl=true&ssl_cert_reqs=CERT_REQUIRED&ssl_ca_certs={ca}",
        "cafile={ca}&no_verify_ssl=0&frameMax=131072",
    ],
)
def test_a_url_of_another_client_connects(secure_broker, tls_checks, query):
    tls_checks(strict=False)
    assert connects(f"{secure_broker.tls_url}?{query.format(ca=secure_broker.ca_file)}")


@pytest.mark.long
def test_the_name_in_the_url_must_be_the_certificate_s(secure_broker, tls_checks):
    tls_checks(strict=False)
    with pytest.raises(BrokerError, match="Hostname mismatch"):
        connects(f"{secure_broker.tls_url}?cacertfile={secure_broker.ca_file}&server_name_indication=other.test")


@pytest.mark.long
def test_strict_checking_refuses_a_plain_authority_with_a_remedy_that_works(secure_broker, tls_checks):
    tls_checks(strict=True)
    with pytest.raises(BrokerError, match=r"key usage.*Python 3\.13") as refusal:
        connects(f"{secure_broker.tls_url}?cacertfile={secure_broker.ca_file}")

    remedy = re.search("`(.*)`", str(refusal.value))[1]
    openssl(secure_broker.folder, f"req -x509 -key ca.key -subj /CN=shop-ca {remedy} -out again.pem")
    assert connects(f"{secure_broker.tls_url}?cacertfile={secure_broker.folder}/again.pem")


@pytest.mark.long
def test_the_management_api_is_asked_with_the_url_s_authority_and_gets_the_same_remedy(secure_broker, tls_checks):
    class Overview(BaseHTTPRequestHandler):
        def do_GET(self):
            self.wfile.write(b'HTTP/1.0 200 OK\r\n\r\n{"rabbitmq_version": "4.2.5"}')

    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(secure_broker.folder / "certificate.pem", secure_broker.folder / "key.pem")
    with HTTPServer(("127.0.0.1", 0), Overview) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, daemon=True).start()
        management = Management(
            load_settings(
                broker_url=f"{secure_broker.tls_url}?cacertfile={secure_broker.ca_file}",
                broker_management_url=f"https://127.0.0.1:{server.server_port}",
            )
        )
        tls_checks(strict=False)
        assert management.major_version() == 4
        tls_checks(strict=True)
        with pytest.raises(BrokerError, match="keyUsage=critical"):
            management.major_version()
        server.shutdown()


@pytest.mark.parametrize(
    ("scheme", "query", "message"),
    [
        ("amqp", "cacertfile=ca.pem", "'cacertfile'.*not encrypted"),
        ("amqps", "verify=verify_none", "'verify'.*always checked.*cacertfile"),
        ("amqps", "server_name_indication=disable", "'server_name_indication'.*always checked"),
        ("amqps", "auth_mechanism=external", "'auth_mechanism'.*user and password"),
        ("amqp", "ssl=true", "'ssl'.*Write amqps://"),
        ("amqp", "hartbeat=5", "'hartbeat'.*did you mean 'heartbeat'"),
        ("amqp", "heartbeat=s3cret", "'heartbeat'.*its value"),
        ("amqp", "connection_timeout=5s", "'connection_timeout'.*milliseconds"),
        ("amqps", "ssl_options=1", "'ssl_options'.*its value"),
        ("amqps", "password=s3cret", "'password'.*Remove it"),
    ],
)
def test_a_parameter_that_cannot_be_honoured_is_named(scheme, query, message):
    with pytest.raises(ConfigError, match=f"CRONFAN_BROKER_URL has the parameter {message}") as refusal:
        connects(f"{scheme}://me:s3cret@127.0.0.1:{free_port()}/shop?{query}")
    assert "s3cret" not in str(refusal.value)


def test_the_management_port_is_assumed_only_beside_a_standard_one():
    assert management_url(load_settings(broker_url="amqp://me:pw@rabbit:5672")) == "http://rabbit:15672"
    for url in ("amqp://me:pw@rabbit:5673", "amqps://me:pw@rabbit:443", "amqp://me:pw@rabbit:60000"):
        with pytest.raises(BrokerError, match="the port of its management API is not known"):
            management_url(load_settings(broker_url=url))


def test_doctor_opens_no_connection_to_a_guessed_port(cronfan, shared_server, monkeypatch):
    server, addresses = shared_server("rabbitmq"), []

    def record(address, *_, **__):
        addresses.append(address)
        raise ConnectionRefusedError

    url = server.create_vhost()
    monkeypatch.setattr(socket, "create_connection", record)
    checks = {each["check"]: each for each in cronfan("doctor", "--json", broker_url=url).json["checks"]}

    assert (checks["broker"]["level"], checks["policies"]["level"], addresses) == ("ok", "unchecked", [])
    assert "CRONFAN_BROKER_MANAGEMENT_URL" in checks["policies"]["fix"]


@pytest.mark.parametrize("version", ["rabbitmq", pytest.param("rabbitmq-3.10", marks=pytest.mark.long)])
def test_doctor_names_each_missing_permission_and_its_fix_is_enough(cronfan, new_system, shared_server, version):
    server, user = shared_server(version), f"shop{secrets.token_hex(4)}"
    vhost = server.create_vhost().rpartition("/")[2]
    server.api("PUT", f"users/{user}", {"password": server.password, "tags": ""})
    system = new_system(broker_url=server.url_for(vhost).replace(f"{server.user}:", f"{user}:"))
    jobs = system.deploy(JOB)

    def examine(configure, write, read):
        server.api("PUT", f"permissions/{vhost}/{user}", {"configure": configure, "write": write, "read": read})
        settings = {"app": "jobs:app", "broker_management_url": server.management_url, **system.settings}
        [finding] = [f for f in cronfan("doctor", "--json", **settings).json["checks"] if f["check"] == "permissions"]
        return finding

    def assert_each_is_named():
        own = r"^cronfan\..*"
        assert examine(".*", ".*", "dead$")["message"].endswith("lacks read permission on cronfan.job.work.")
        assert examine("^$", ".*", ".*")["message"].endswith("lacks configure permission on cronfan.dead.")
        finding = examine(own, own, own)
        assert finding["level"] == "problem" and finding["message"].endswith("lacks write permission on amq.default.")
        assert examine(*shlex.split(finding["fix"].split("`")[1])[-3:])["level"] == "ok"

    assert_each_is_named()
    assert server.api("GET", f"queues/{vhost}") == []

    jobs["work"].enqueue()
    system.start("dev", "--no-web")
    system.wait_for_count("work", "done", 1)
    assert_each_is_named()

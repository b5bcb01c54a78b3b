import sys
from contextlib import closing
from functools import partial

import pytest

from cronfan.broker.link import connect
from cronfan.broker.management import management_url
from cronfan.settings import load_settings
from cronfan.store.cluster import workers
from tests.servers import PgBouncer, free_port


@pytest.fixture
def doctor(cronfan):
    """Gives one check's findings as `level: message fix`."""

    def examine(check, **settings):
        result = cronfan("doctor", "--json", **settings)
        assert result.code == (not result.json["ok"]) and "s3cret" not in result.out + result.err
        return "\n".join("{level}: {message} {fix}".format(**f) for f in result.json["checks"] if f["check"] == check)

    return examine


@pytest.mark.parametrize("kind", ["postgres", pytest.param("mysql", marks=pytest.mark.long)])
def test_a_wrong_password_and_a_missing_migration(doctor, new_database, shared_server, kind):
    url = new_database(kind)
    said = doctor("database", database_url=url.replace(shared_server(kind).password, "s3cret"))
    assert said.startswith("problem: The database refused the user name or password") and "CRONFAN_DATABASE_URL" in said
    assert doctor("tables", database_url=url) == "problem: The database has no cronfan tables. Run `cronfan migrate`."


def test_a_missing_driver(doctor, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg", None)
    said = doctor("driver", database_url=f"postgres://me:s3cret@127.0.0.1:{free_port()}/shop")
    assert said.startswith("problem: The driver for PostgreSQL") and "cronfan[postgres]" in said


def test_no_leader_a_job_with_no_worker_and_mixed_transports(doctor, cronfan, new_system):
    system = new_system()
    system.deploy("app.command('served', 'true')\napp.command('unserved', 'true')")
    with system.app.database.write() as tx:
        for number, transport in enumerate(["table", "rabbitmq"]):
            workers.register(
                tx, workers.Worker(number, "host:1", ["served"], 1, False, transport, 3600, tx.now, tx.now)
            )
    settings = {"app": "jobs:app", "database_url": system.settings["database_url"]}
    assert "problem: No scheduler leads" in (said := doctor("leader", **settings)) and "cronfan scheduler" in said
    said = doctor("workers", **settings)
    assert said.startswith("problem: unserved: no worker.") and said.endswith("`cronfan worker --jobs unserved`.")
    assert "problem: Some workers use RabbitMQ" in doctor("transport", **settings)
    # Some versions of SQLite get a warning.
    assert cronfan("doctor", **settings).out.endswith(("3 problems.\n", "3 problems, 1 warning.\n"))


def test_listen_is_deaf_behind_pgbouncer(doctor, new_database, shared_server):
    url = new_database("postgres")
    assert doctor("notify", database_url=url).startswith("ok")
    with PgBouncer(shared_server("postgres")) as pooler:
        assert doctor("notify", database_url=pooler.url_for(url)).startswith("warning: LISTEN hears nothing")


@pytest.mark.parametrize("version", ["rabbitmq", pytest.param("rabbitmq-3.10", marks=pytest.mark.long)])
def test_the_brokers_login_queues_and_policies(doctor, shared_server, version):
    server = shared_server(version)
    url = server.create_vhost()
    vhost = url.rpartition("/")[2]
    doctor = partial(doctor, broker_url=url, broker_management_url=server.management_url)

    assert "refused the user name or password" in doctor("broker", broker_url=url.replace(server.password, "s3cret"))
    assert "refused the virtual host" in doctor("broker", broker_url=f"{url}x")
    assert "cannot be reached" in doctor("broker", broker_url=f"amqp://me:s3cret@127.0.0.1:{free_port()}")
    assert doctor("queues").startswith("ok: None is declared")
    assert server.api("GET", f"queues/{vhost}") == []

    with closing(connect(load_settings(broker_url=url), "test")) as link:
        channel = link.channel()
        link.call(lambda done: channel.queue_declare("cronfan.dead", durable=True, callback=done), channel)
    said = doctor("queues")
    assert said.startswith("problem: The queue cronfan.dead exists with other arguments") and "Delete the queue" in said

    def policy(kind, name, pattern, definition, priority=0):
        body = {"pattern": pattern, "definition": definition, "priority": priority, "apply-to": "queues"}
        server.api("PUT", f"{kind}/{vhost}/{name}", body)

    policy("policies", "elsewhere", "^other", {"message-ttl": 1000}, 9)
    assert doctor("policies").startswith("ok")
    policy("policies", "tidy", ".*", {"delivery-limit": 20})
    said = doctor("policies")
    assert said.startswith("problem: The policy 'tidy' sets delivery-limit to 20") and "Remove delivery-limit" in said
    policy("policies", "bounded", "dead$", {"max-length": 9, "overflow": "reject-publish"}, 1)
    assert doctor("policies").startswith("ok")
    policy("operator-policies", "short", ".*", {"message-ttl": 1000})
    assert doctor("policies").startswith("problem: The operator policy 'short' sets message-ttl")
    assert doctor("policies", broker_management_url=f"http://127.0.0.1:{free_port()}").startswith("unchecked")


def test_the_management_api_is_looked_for_on_the_brokers_host():
    assert management_url(load_settings(broker_url="amqp://me:pw@rabbit/shop")) == "http://rabbit:15672"
    assert management_url(load_settings(broker_url="amqps://me:pw@[::1]")) == "https://[::1]:15671"

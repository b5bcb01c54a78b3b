"""The servers that all systems share, each started when it is first needed."""

import contextlib
import functools

import psycopg

from tests.servers import Postgres, RabbitMQ

# Otherwise PostgreSQL's defaults. Statements are counted only in the databases that ask for it.
POSTGRES_SETTINGS = {"shared_preload_libraries": "pg_stat_statements"}


class Servers(contextlib.ExitStack):
    def __init__(self):
        super().__init__()
        self.versions = {}

    @functools.cached_property
    def postgres(self):
        postgres = self.enter_context(Postgres(POSTGRES_SETTINGS))
        with psycopg.connect(postgres.create_database(), autocommit=True) as connection:
            connection.execute("ALTER SYSTEM SET pg_stat_statements.track = none")
            connection.execute("SELECT pg_reload_conf()")
            self.versions["PostgreSQL"] = connection.info.parameter_status("server_version").split()[0]
        return postgres

    @functools.cached_property
    def rabbitmq(self):
        rabbitmq = self.enter_context(RabbitMQ())
        self.versions["RabbitMQ"] = rabbitmq.ctl("version").strip()
        return rabbitmq

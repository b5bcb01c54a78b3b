"""What 500 jobs with nothing to do cost, against 5."""

import time

from ..deployment import Deployment
from ..usage import cpu_seconds, family, wait_until_quiet

_STATEMENTS = """
    SELECT coalesce(sum(calls), 0)::bigint FROM pg_stat_statements
    WHERE dbid = (SELECT oid FROM pg_database WHERE datname = current_database())
"""


def idle_jobs(system, servers, scale):
    seconds = max(10 * scale, 3)
    return {
        f"{jobs} jobs {name}": value
        for jobs in (5, 500)
        for name, value in _watch(system, servers, jobs, seconds).items()
    }


def count_statements(connection):
    """Those of all other connections, from now on."""
    connection.execute("SET pg_stat_statements.track = none")
    connection.execute("CREATE EXTENSION pg_stat_statements")


def statements(connection):
    return connection.execute(_STATEMENTS).fetchone()[0]


def _watch(system, servers, jobs, seconds):
    deployment = Deployment(system, servers, jobs=jobs, count_statements=True)
    with deployment, deployment.connect() as connection:
        count_statements(connection)
        deployment.warm_up("append")
        wait_until_quiet(at_most=20, window=1)  # hundreds of queues take a while to declare
        groups = {
            "cronfan": [process for command in deployment.commands.values() for process in family(command.pid)],
            "PostgreSQL": family(servers.postgres.pid),
        }
        if system.broker:
            groups["RabbitMQ"] = family(servers.rabbitmq.pid)

        def counters():
            cpu = {f"{name} % of a core": cpu_seconds(group) * 100 for name, group in groups.items()}
            return {"statements/s": statements(connection), **cpu}

        before = counters()
        time.sleep(seconds)
        after = counters()
        deployment.check_processes()
        return {name: (after[name] - before[name]) / seconds for name in before}

"""The server's side of a connection, which other connections find by its label."""

from typing import Any

from cronfan.store.dialects.interface.driver import Limits, Peer
from cronfan.store.dialects.interface.queries import PlainSql

AS_LOGIN_USER = "SET LOCAL ROLE NONE"
"""Under a role that the connection has assumed, it may neither see nor end the other sessions of its own user."""
# Behind a pooler the client does not know its server process, so any old transaction of the same owner counts.
_SERVED = f"""{AS_LOGIN_USER};
SELECT 1 FROM pg_stat_activity, CAST(now() - make_interval(secs => :seconds) AS timestamptz) AS lately
WHERE (pid = :pid OR application_name = :name) AND (
    state = 'disabled' OR xact_start < lately AND (
        state_change > lately OR state = 'active' AND wait_event_type IS DISTINCT FROM 'Client'
    )
)"""
# The label keeps this from another client that has the same process id, as after a restart or a failover.
_TERMINATE = f"""{AS_LOGIN_USER};
SELECT pg_terminate_backend(pid) FROM pg_stat_activity
WHERE pid = :pid AND application_name = :name AND pid <> pg_backend_pid()"""


class PostgreSQLPeer(Peer):
    def __init__(self, raw: Any) -> None:
        super().__init__(raw)
        # A broken connection no longer tells it.
        self._server_pid = raw.pgconn.backend_pid

    def fileno(self) -> int:
        return int(self.raw.pgconn.socket)

    def is_served(self, sql: PlainSql, limits: Limits) -> bool:
        return bool(sql.rows(_SERVED, self._identity(limits) | {"seconds": limits.answer / 2}))

    def end_on_server(self, sql: PlainSql, limits: Limits) -> None:
        sql.rows(_TERMINATE, self._identity(limits))

    def _identity(self, limits: Limits) -> dict[str, Any]:
        return {"pid": self._server_pid, "name": application_name(limits.owner)}


def application_name(owner: int | None) -> str:
    return f"cronfan-{owner}"

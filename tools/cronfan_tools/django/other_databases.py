"""No transaction spans two databases, so what would have to commit together with another one is refused."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

from django.db import DEFAULT_DB_ALIAS, connections, transaction

from cronfan import UsageError
from cronfan.model import statements
from cronfan_tools.django.connections import is_tests


@contextmanager
def refusing_writes() -> Iterator[None]:
    """For a handler with `atomic=True`. It goes by the statement, since `using()` and raw SQL pass no router."""
    with ExitStack() as stack:
        for other in (connections[alias] for alias in connections if alias != DEFAULT_DB_ALIAS):
            if other.in_atomic_block:
                # Or the refusal would break the transaction of a TestCase.
                savepoint = transaction.atomic(using=other.alias)
                savepoint._from_testcase = is_tests(other.atomic_blocks[-1])
                stack.enter_context(savepoint)
            stack.enter_context(other.execute_wrapper(_only_read))
        yield


def refuse_open_transaction() -> None:
    """Before a write to cronfan's tables, which would stay if that transaction rolled back."""
    default = connections[DEFAULT_DB_ALIAS]
    # Around a view, these transactions all end in the same way.
    in_view = default.settings_dict["ATOMIC_REQUESTS"] and depth(default) > 0
    for other in connections.all(initialized_only=True):
        if other is not default and depth(other) > bool(in_view and other.settings_dict["ATOMIC_REQUESTS"]):
            raise UsageError(
                f"cronfan's tables are in the default database, so this call cannot join the open transaction on "
                f"{other.alias!r}. Make it in transaction.on_commit(..., using={other.alias!r}), or pass "
                "session=django.db.connection to follow only the default database"
            )


def any_transaction() -> bool:
    return any(map(depth, connections.all(initialized_only=True)))


def depth(connection: Any) -> int:
    """How many transactions and savepoints the project's own code has open."""
    by_hand = connection.connection is not None and not connection.autocommit and not connection.in_atomic_block
    return int(by_hand) + sum(not is_tests(block) for block in connection.atomic_blocks)


def _only_read(send: Any, sql: Any, parameters: Any, many: bool, context: dict[str, Any]) -> Any:
    if statements.writes(str(sql)):
        raise UsageError(
            f"atomic=True covers only the default database, so each attempt would repeat this write to "
            f"{context['connection'].alias!r}. Make it in a job with atomic=False, in a way that is safe to repeat, "
            "such as update_or_create"
        )
    return send(sql, parameters, many, context)

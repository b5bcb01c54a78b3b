"""What an error from any database means, going by its code."""

from collections.abc import Iterator

from cronfan.model.exception_groups import decisive
from cronfan.store.dialects import DIALECTS
from cronfan.store.dialects.interface.driver import Fault

__all__ = ["Fault", "causes", "fault_of", "is_lock_timeout", "is_missing_table", "is_refusal"]

# Causes can form a circle.
_LONGEST_CHAIN = 20


def fault_of(error: BaseException) -> Fault | None:
    """The error is a driver's, or SQLAlchemy's or Django's wrapper around one."""
    for each in (error, getattr(error, "orig", None) or error.__cause__):
        for dialect in DIALECTS:
            if each is not None and (fault := dialect.fault(each)):
                return fault
    return None


def causes(error: BaseException | None) -> Iterator[BaseException]:
    """The error, and those that led to it."""
    for _ in range(_LONGEST_CHAIN):
        if error is None:
            return
        yield (error := decisive(error))
        error = error.__cause__ or error.__context__


def is_lock_timeout(error: BaseException) -> bool:
    return fault_of(error) is Fault.LOCK_TIMEOUT


def is_missing_table(error: BaseException) -> bool:
    return fault_of(error) is Fault.MISSING_TABLE


def is_refusal(error: BaseException) -> bool:
    """Whether the server is up and has turned down the user, the password or the database's name."""
    return fault_of(error) is Fault.REFUSED

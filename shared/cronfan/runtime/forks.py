"""The end of a process that a handler has forked, once it leaves the handler."""

import sys
from typing import NoReturn

from cronfan.model.text import traceback_text
from cronfan.runtime.processes import exit_now


def exit_forked_child(error: BaseException | None) -> NoReturn:
    """Exit with the code that Python gives a script which ends in that way, but clean up nothing of the parent's."""
    code = error.code if isinstance(error, SystemExit) else error
    if code is None or isinstance(code, int):
        exit_now((code or 0) % 256)
    try:
        if isinstance(code, BaseException):
            print(traceback_text(code), end="", file=sys.stderr)
        else:
            print(code, file=sys.stderr)
    finally:
        exit_now(1)

"""Logging for cronfan's processes: readable on a terminal, JSON elsewhere."""

import json
import logging
import sys
import threading
from contextlib import suppress
from datetime import UTC, datetime

from cronfan.context import current_context
from cronfan.model.masking import redact
from cronfan.model.names import Names
from cronfan.model.text import error_text, printable, traceback_text
from cronfan.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(settings: Settings) -> None:
    """Log to stderr, unless the app has set up logging itself. Either way, secrets are masked."""
    # These report every reconnect, overlapping pass and migration step; cronfan logs what matters about those itself.
    logging.getLogger("pika").setLevel(logging.CRITICAL + 1)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    root, own = logging.getLogger(), logging.getLogger("cronfan")
    # By default, dictConfig and fileConfig disable every logger that exists, and cronfan's exist before the app loads.
    for name in list(root.manager.loggerDict):
        if name.partition(".")[0] == own.name:
            logging.getLogger(name).disabled = False
    # Python's own hooks print an error as it is.
    if sys.excepthook is sys.__excepthook__:
        sys.excepthook = lambda _kind, error, _frames: own.critical("The process failed", exc_info=error)
    if threading.excepthook is threading.__excepthook__:
        threading.excepthook = _log_failed_thread
    for logger in (root, *root.manager.loggerDict.values()):
        for each in getattr(logger, "handlers", ()):
            each.addFilter(_mask)
    if any(not isinstance(handler, logging.NullHandler) for handler in root.handlers):
        if "log_level" in settings.model_fields_set and own.level == logging.NOTSET:
            own.setLevel(settings.log_level.upper())
        return
    readable = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if readable else JsonFormatter())
    root.addHandler(handler)
    root.setLevel(settings.log_level.upper())


def show_names(logger: logging.Logger, names: Names) -> None:
    """Have the logger's records name renamed jobs as the code does."""

    def rename(record: logging.LogRecord) -> bool:
        if isinstance(job := getattr(record, "job", None), str):
            record.job = names.shown(job)
        return True

    if names.aliases:
        logger.addFilter(rename)


def _log_failed_thread(failure: threading.ExceptHookArgs) -> None:
    if failure.exc_type is not SystemExit:
        logging.getLogger("cronfan").error("A thread failed", exc_info=failure.exc_value)


def _mask(record: logging.LogRecord) -> bool:
    """A filter for the app's own handlers. It changes only the parts of a record that hold a secret."""
    # A record that cannot be formatted is for the handler to report.
    with suppress(Exception):
        if record.exc_info and (error := record.exc_info[1]):
            record.exc_text = traceback_text(error).rstrip("\n")
            if "***" in record.exc_text:
                # Some formatters ignore `exc_text`, and would print the error and its causes themselves.
                record.exc_info = Exception, Exception(error_text(error)), error.__traceback__
        for name in vars(record).keys() - _STANDARD:
            setattr(record, name, _masked(getattr(record, name)))
        if (masked := redact(message := record.getMessage())) != message:
            record.msg, record.args = masked, ()
    return True


def _masked(value: object) -> object:
    masked = redact(text := str(value))
    return value if masked == text else masked


def _fields(record: logging.LogRecord) -> dict[str, object]:
    ctx = current_context.get()
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    if record.exc_info and record.exc_info[1]:
        extra["traceback"] = traceback_text(record.exc_info[1])
    return {name: _masked(value) for name, value in ((ctx._log_fields if ctx else {}) | extra).items()}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": redact(record.getMessage()),
        }
        fields = {name: _as_json_value(value) for name, value in _fields(record).items()}
        return json.dumps(fields | line, default=lambda value: redact(str(value)))


def _as_json_value(value: object) -> object:
    """The value, or its text if JSON cannot hold it, as with NaN or a dict whose keys are dates."""
    try:
        json.dumps(value, default=str, allow_nan=False)
    except (TypeError, ValueError):
        return str(value)
    return value


class TextFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        fields = _fields(record)
        traceback = str(fields.pop("traceback", None) or "")
        details = "".join(f"  {name}={value}" for name, value in fields.items() if value is not None)
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {redact(record.getMessage())}{details}"
        lines = [line, *(f"    {part}" for part in traceback.rstrip("\n").split("\n") if traceback)]
        return "\n".join(map(printable, lines))

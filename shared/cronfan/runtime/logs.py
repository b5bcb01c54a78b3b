"""Logging for cronfan's processes: readable on a terminal, JSON elsewhere."""

import json
import logging
import sys
from datetime import UTC, datetime

from cronfan.context import current_context
from cronfan.model.text import printable, redact, traceback_text
from cronfan.settings import Settings

_STANDARD = {*vars(logging.makeLogRecord({})), "message", "asctime", "color_message"}


def configure_logging(settings: Settings) -> None:
    """Log to stderr, unless the app has set up logging itself."""
    # These report every reconnect, overlapping pass and migration step; cronfan logs what matters about those itself.
    logging.getLogger("pika").setLevel(logging.CRITICAL + 1)
    logging.getLogger("apscheduler").setLevel(logging.ERROR)
    logging.getLogger("alembic").setLevel(logging.WARNING)
    root, own = logging.getLogger(), logging.getLogger("cronfan")
    # By default, dictConfig and fileConfig disable every logger that exists, and cronfan's exist before the app loads.
    for name in list(root.manager.loggerDict):
        if name.partition(".")[0] == own.name:
            logging.getLogger(name).disabled = False
    if any(not isinstance(handler, logging.NullHandler) for handler in root.handlers):
        if "log_level" in settings.model_fields_set and own.level == logging.NOTSET:
            own.setLevel(settings.log_level.upper())
        return
    readable = settings.log_format == "text" or (settings.log_format == "auto" and sys.stderr.isatty())
    handler = logging.StreamHandler()
    handler.setFormatter(TextFormatter() if readable else JsonFormatter())
    root.addHandler(handler)
    root.setLevel(settings.log_level.upper())


def _fields(record: logging.LogRecord) -> dict[str, object]:
    ctx = current_context.get()
    extra = {name: value for name, value in vars(record).items() if name not in _STANDARD}
    if record.exc_info and record.exc_info[1]:
        extra["traceback"] = traceback_text(record.exc_info[1])
    return (ctx._log_fields if ctx else {}) | extra


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")[:-6] + "Z",
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        fields = {name: _as_json_value(value) for name, value in _fields(record).items()}
        return redact(json.dumps(fields | line, default=str))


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
        line = f"{self.formatTime(record, '%H:%M:%S')} {record.levelname:<7} {record.getMessage()}{details}"
        lines = [line, *(f"    {part}" for part in traceback.rstrip("\n").split("\n") if traceback)]
        return redact("\n".join(map(printable, lines)))

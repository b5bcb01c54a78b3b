"""Reading what an operator gives: a file, standard input, or a payload."""

import json
import sys
from contextlib import nullcontext

from cronfan.errors import CronfanError, UsageError
from cronfan.model.json_text import JsonText, compact_json, read_json

MIB = 1024 * 1024


def read_text(file: str, *, max_mib: int, errors: str = "strict") -> str:
    """The text of a UTF-8 or UTF-16 file, or of standard input for `-`. `errors` is that of `bytes.decode`."""
    name = "standard input" if file == "-" else file
    if file == "-" and sys.stdin is None:
        raise CronfanError(f"Cannot read {name}: it is closed")
    try:
        with nullcontext(sys.stdin.buffer) if file == "-" else open(file, "rb") as stream:
            data = stream.read(max_mib * MIB + 1)
        if len(data) > max_mib * MIB:
            raise CronfanError(f"Cannot read {name}: it is larger than the limit of {max_mib} MiB")
        # Windows PowerShell writes UTF-16 when it redirects output to a file.
        return data.decode(json.detect_encoding(data), errors)
    except OSError as error:
        raise CronfanError(f"Cannot read {name}: {error.strerror}") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise CronfanError(f"Cannot read {name}: line {line} is not UTF-8 text. Save it as UTF-8") from None


def parse_payload(source: str, advice: str = "") -> JsonText:
    try:
        return JsonText(compact_json(read_json(source)))
    except (ValueError, RecursionError) as error:
        raise UsageError(f"The payload is not JSON: {error}. {advice}".rstrip()) from None

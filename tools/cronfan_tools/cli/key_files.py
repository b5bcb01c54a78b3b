"""The files of `--keys-from`: a key on each line, as people type them or as a spreadsheet saves one column."""

import re
import unicodedata
from collections.abc import Sequence

from cronfan import App
from cronfan.admin import reports
from cronfan.admin.reports import MAX_KEYS, Selection
from cronfan.errors import InvalidItem, UsageError
from cronfan.sources import key_text
from cronfan_tools.input_files import read_text

MAX_MIB = 16

_QUOTED = re.compile(r'"((?:[^"]|"")*)"')
_COLUMN_NAME = re.compile(r"(?i:(?:[^\d@]*[ _.-])?(?:key|id|no|number|name|e-?mail|code)s?)|[a-zA-Z]+I[dD]")


def read_keys(app: App, job: str, file: str) -> list[str]:
    """A line that is a key of the job is always that key. Any other is read as CSV, and may be the header."""
    name, lines = "standard input" if file == "-" else file, []
    for number, line in enumerate(re.split(r"\r\n|\r|\n", read_text(file, max_mib=MAX_MIB)), 1):
        try:
            lines += [key_text(line.strip())] if line.strip() else []
        except InvalidItem as error:
            raise UsageError(f"Line {number:,} of {name} is no key: {error}") from None
        if len(lines) > MAX_KEYS + 1:
            raise UsageError(f"There are more than {MAX_KEYS:,} keys in {name}; give them in parts")

    def unknown(keys: Sequence[str]) -> set[str]:
        return set(reports.unmatched_keys(app, Selection(job, key=tuple(keys)))) if keys else set()

    # A spreadsheet saves an empty second column as a separator at the end of every line.
    ending = next((each for each in ",;" if all(line.endswith(each) for line in lines)), "")
    tidied = {line: key for line in lines if (key := _tidied(line.removesuffix(ending))) != line}
    # In two parts, since with its header a list may be one line longer than a selection.
    changed = unknown([*tidied][:1]) | unknown([*tidied][1:])
    keys = [key for line in lines if (key := tidied[line] if line in changed else line)]
    if keys and _looks_like_header(keys) and unknown(keys[:1]):
        del keys[0]
    if not keys:
        raise UsageError(f"There is no key in {name}, so --keys-from selects nothing")
    return keys


def require_match(keys: str | tuple[str, ...] | None, unmatched: Sequence[str], wanted: str) -> None:
    """A list of which nothing matches is the wrong list, or was read wrongly, and a script must notice that."""
    if not keys or len(unmatched) < len(keys):
        return
    cause = ""
    if found := re.search(r"[,;\t|]", keys[-1]):
        cause = f". A line is one key, but {keys[-1]!r:.80} has a {found[0]!r}: save the column of keys alone"
    raise UsageError(f"No key of --keys-from matches any {wanted}{cause}")


def _tidied(cell: str) -> str:
    """Without CSV's quotes, and with the spaces and accents that a keyboard gives."""
    if found := _QUOTED.fullmatch(cell):
        cell = found[1].replace('""', '"')
    return unicodedata.normalize("NFC", cell).replace("\N{NO-BREAK SPACE}", " ").strip()


def _looks_like_header(keys: Sequence[str]) -> bool:
    first, *others = (bool(re.search(r"[\d@]", key)) for key in keys)
    return bool(_COLUMN_NAME.fullmatch(keys[0]) or (others and all(others) and not first))

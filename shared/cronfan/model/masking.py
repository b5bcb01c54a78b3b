"""Keeping secrets out of errors, logs and pages."""

import re
from collections.abc import Iterator, Mapping

from sqlalchemy.exc import StatementError

from cronfan.model.privacy.texts import hide_private

_SECRET_NAME = (
    r"(?:password|passwd|(?-i:Pwd|pwd|PWD(?!=/))|secret|token|signature|(?:api|access|account|secret)[-_]?key)"
)
_QUOTED = r"""'(?:[^'\\\n]|\\.|'')*+'?|"(?:[^"\\\n]|\\.)*+"?"""
# The punctuation that follows a URL in a sentence is no part of it.
_URL_VALUE = r"""[^\s&"<>]*[^\s&"<>'),.;:\]}]"""
# In each pattern, what follows the first group is the secret.
_PASSWORDS = [
    re.compile(r"(://[^\s:/@]{0,200}:)[^\s/]{1,500}(?=@)"),
    re.compile(r'([?&]password=)[^\s&"\\]+'),
]
_SECRETS = [
    re.compile(r"([?&#](?:amp;)?[\w.%+~$\[\]-]{1,100}=)" + _URL_VALUE),
    # A token in place of a user name.
    re.compile(r"(https?://)[^\s:/@]{1,500}(?=:?@)"),
    # Connection strings: ODBC's and ADO's, whose values may have spaces, and libpq's.
    re.compile(rf"(; ?\w{{0,20}}{_SECRET_NAME} ?= ?)(?:\{{(?:[^}}\n]|}}}})*+}}?|{_QUOTED}|[^;\n]*[^;\s'\")])", re.I),
    re.compile(rf"({_SECRET_NAME}=|password = ?)(?!\*\*\*)(?:{_QUOTED}|[^\s&;]*[^\s&;'\"),.:\]}}])", re.I),
    # Options and headers, as a dict or JSON prints them.
    re.compile(rf"""((?:{_SECRET_NAME}|authorization)['"]: ?b?(['"]))(?:\\.|(?!\2)[^\\\n])++""", re.I),
    re.compile(r"(authorization: (?:bearer|basic|token) )[\w.~+/=-]+", re.I),
    # A failed statement's values, as SQLAlchemy, PostgreSQL and MySQL repeat them.
    re.compile(r"(\[parameters: )(?!\*\*\*\]).*[^\]\n]"),
    re.compile(r"(Key \(.{1,200}?\)=\()(?!\*\*\*\))(?:.*(?=\) (?:already|is|conflicts))|.+)"),
    re.compile(r"(Failing row contains \()(?!\*\*\*\)).*[^).\n]"),
    re.compile(r"(\bLINE \d+: |JSON data, line \d+: |parameter \$\d+ = )(?!\*\*\*).+"),
    re.compile(r'((?:invalid input \w+ for [\w ."]{1,100}?|malformed \w+ literal|value out of range): ")[^\n]*[^"\n]'),
    re.compile(
        r"""((?:Duplicate entry|[Ii]ncorrect \w+ value:|to use near) \\?')(?:.*(?=' (?:for \w+|at line) )|.*[^'")\n])"""
    ),
]


def hide_passwords(text: str) -> str:
    """For users' data, which is shown as it is but for the passwords of its URLs."""
    for pattern in _PASSWORDS:
        text = pattern.sub(r"\1***", text)
    return text


def redact(text: str) -> str:
    """For errors and logs. Also hides private values, named secrets, and the values of queries and statements."""
    text = hide_passwords(hide_private(text))
    for pattern in _SECRETS:
        text = pattern.sub(r"\1***", text)
    return text


def hide_parameters(text: str, error: BaseException) -> str:
    """Hide the parameters of a failed statement wherever the text of `error` quotes them, in whatever words."""
    for value in set(_parameters(error, set())):
        for quoted in (f"'{value}'", f'"{value}"', repr(value)):
            text = text.replace(quoted, f"{quoted[0]}***{quoted[0]}")
    return text


def _parameters(error: BaseException | None, seen: set[int]) -> Iterator[str]:
    while error is not None and id(error) not in seen:
        seen.add(id(error))
        if isinstance(error, StatementError):
            yield from _texts(error.params)
        for member in error.exceptions if isinstance(error, BaseExceptionGroup) else ():
            yield from _parameters(member, seen)
        error = error.__cause__ or error.__context__


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str) and value:
        yield value
    elif isinstance(value, Mapping | list | tuple):
        for part in value.values() if isinstance(value, Mapping) else value:
            yield from _texts(part)

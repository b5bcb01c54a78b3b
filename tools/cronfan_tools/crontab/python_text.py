"""Any text as a Python string or comment, laid out so that ruff leaves it alone at line lengths from 88 to 120."""

import re
import textwrap
import unicodedata

from rich.cells import cell_len, chop_cells

_WIDEST = 120
_WRAP_AT = 86
_PIECE = 76
_INDENT = "    "
_PLAIN_PUNCTUATION = str.maketrans("\t\u00a0\u2013\u2014\u2018\u2019\u201a\u201c\u201d\u201e", "  --'''\"\"\"")
# What a linter, formatter or type checker would obey after a #.
_DIRECTIVE = re.compile(r"#\s*(?=!|noqa|(?:ruff|flake8|fmt|yapf|isort|type|mypy|pyright)\s*:)", re.IGNORECASE)


def string_lines(prefix: str, text: str) -> list[str]:
    """An indented argument or dict entry: the prefix, the text as a literal, and a comma."""
    whole = literal(text)
    if cell_len(line := f"{_INDENT}{prefix}{whole},") <= _WIDEST:
        return [line]
    # ruff would join the pieces of a string that fits on a line of its own.
    pieces = [whole] if cell_len(2 * _INDENT + whole) <= _WIDEST else _pieces(text)
    return [f"{_INDENT}{prefix}(", *(2 * _INDENT + piece for piece in pieces), f"{_INDENT}),"]


def literal(text: str) -> str:
    return _quoted(_spelled(text))


def comment_lines(text: str, *, hanging: str = "") -> list[str]:
    text = "".join(_spelled(text.translate(_PLAIN_PUNCTUATION)))
    lines = textwrap.wrap(text, _WRAP_AT, subsequent_indent=hanging, break_on_hyphens=False)
    # textwrap counts characters, and some are two columns wide.
    pieces = [piece.rstrip() for line in lines for piece in chop_cells(line, _WRAP_AT)]
    return [_DIRECTIVE.sub("# > ", f"# {piece}") for piece in pieces if piece.strip("# ")]


def _quoted(characters: list[str]) -> str:
    quote = "'" if characters.count('"') > characters.count("'") else '"'
    return quote + "".join("\\" + each if each in (quote, "\\") else each for each in characters) + quote


def _pieces(text: str) -> list[str]:
    """Literals that add up to the text, cut after a blank where there is one."""
    pieces: list[str] = []
    piece: list[str] = []
    for character in _spelled(text):
        while cell_len(_quoted([*piece, character])) > _PIECE:
            cut = max((index for index, each in enumerate(piece, 1) if each in (" ", "\\n")), default=len(piece))
            pieces.append(_quoted(piece[:cut]))
            del piece[:cut]
        piece.append(character)
    return [*pieces, _quoted(piece)]


def _spelled(text: str) -> list[str]:
    """Each character, as an escape if it is invisible or could pass for ASCII."""
    characters: list[str] = []
    for word in re.findall(r"[^\W_]+|.", text, re.DOTALL):
        among_ascii = any(character.isascii() for character in word)
        characters += [each if _is_plain(each, among_ascii) else ascii(each)[1:-1] for each in word]
    return characters


def _is_plain(character: str, among_ascii: bool) -> bool:
    if character.isascii():
        return character.isprintable()
    if not character.isalpha() or unicodedata.normalize("NFKC", character) != character:
        return False
    accented = unicodedata.normalize("NFD", character)[0].isascii() or character in "ßæÆøØłŁđĐðÐþÞœŒ"
    return accented or not among_ascii

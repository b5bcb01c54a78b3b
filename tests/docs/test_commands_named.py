"""The commands and flags in the docs exist, and the commands page leaves none out."""

import re

import pytest

from tests.docs.command_line import FLAGS, GLOBAL_FLAGS
from tests.docs.pages import PAGES, ROOT, blocks, code_spans

# `cronfan` where a shell would take it for the program, up to the end of that command.
_CALL = re.compile(r"(?:^|[$|;&(]|\b[A-Z_]+=\S*|\bexec(?: -\S+)* \S+| --)\s*cronfan +([^|;&#>)\n]*)", re.MULTILINE)
_QUOTED = re.compile(r"\"[^\"\n]*\"|'[^'\n]*'")


def mistakes(text):
    for call in _CALL.findall(_QUOTED.sub("TEXT", text.replace("\\\n", " "))):
        words = re.sub(r"(--app|-A)[ =]\S+", r"\1", call).split()
        command = next((word for word in words if not word.startswith(("-", "["))), "")
        if re.fullmatch(r"[a-z][a-z-]*", command):
            known = GLOBAL_FLAGS | FLAGS.get(command, set())
            yield from [] if command in FLAGS else [command]
        else:
            known = GLOBAL_FLAGS.union(*FLAGS.values())
        yield from (f"{command} {flag}" for flag in re.findall(r"--[a-z][a-z-]*", call) if flag not in known)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("cronfan --app jobs:app runs billing --json | jq --raw-output .", []),
        ("$ cronfan rerun billing", ["rerun"]),
        ("CRONFAN_APP=jobs cronfan runs billing \\\n  [--wait]", ["runs --wait"]),
        ("docker compose exec worker cronfan stats", ["stats"]),
        ("from cronfan import App", []),
    ],
)
def test_the_check_itself(text, expected):
    assert list(mistakes(text)) == expected


def mistakes_in(pages):
    found = []
    for page in pages:
        texts = [*code_spans(page), *(block.text for block in blocks(page, "sh", "bash", "shell"))]
        texts += [line for block in blocks(page, "console") for line in block.text.splitlines() if line[:1] == "$"]
        found += [(page.name, mistake) for text in texts for mistake in mistakes(text)]
    return found


def test_commands_and_flags_in_the_docs_exist():
    assert mistakes_in(PAGES) == []


def test_commands_page_names_every_command_and_flag():
    text = (ROOT / "docs/commands.md").read_text()
    # The dashboard's flags are described with the dashboard.
    words = set(re.findall(r"[\w-]+", text + (ROOT / "docs/dashboard.md").read_text()))
    assert FLAGS.keys() - set(re.findall(r"[\w-]+", text)) == set()
    assert {flag for flags in FLAGS.values() for flag in flags if flag.startswith("--")} - words <= {"--help"}

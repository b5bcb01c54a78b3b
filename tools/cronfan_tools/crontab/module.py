"""A crontab as the source of a jobs module."""

from cronfan.model.masking import hide_passwords
from cronfan_tools.crontab.entries import Crontab, Entry, LeftOut
from cronfan_tools.crontab.python_text import comment_lines, literal, string_lines

_DOCSTRING = '''"""Jobs from a crontab. Take each line out of cron when its job goes live.

They behave as under cron until you choose otherwise: a missed time is not caught up,
a failure is not retried, and a run does not wait for the one before it.
"""'''

Environment = tuple[tuple[str, str], ...]


def write_module(crontab: Crontab, machine_zone: str) -> str:
    """`machine_zone` is for the entries that have no zone."""
    entries = crontab.entries
    distinct = dict.fromkeys(tuple(entry.env.items()) for entry in entries if entry.env)
    environments = {env: f"ENV_{number}" if number > 1 else "ENV" for number, env in enumerate(distinct, 1)}
    needs_home = any(not entry.env.get("HOME") for entry in entries)

    blocks = [[_DOCSTRING]]
    if needs_home:
        blocks.append(["from pathlib import Path"])
    blocks += [["from cronfan import App, Retry" if entries else "from cronfan import App"], ["app = App()"]]
    if any(entry.timezone is None for entry in entries):
        why = "# cron fires in its machine's zone. This is that of the machine that made this file."
        blocks.append([why, f"TIMEZONE = {literal(machine_zone)}"])
    if needs_home:
        blocks.append(["# cron starts each command in its user's home folder.", "HOME = Path.home()"])
    for env, constant in environments.items():
        lines = [line for name, value in env for line in string_lines(f"{literal(name)}: ", value)]
        blocks.append([f"{constant} = {{", *lines, "}"])
    return "\n\n".join("\n".join(block) for block in blocks + _body(crontab, environments) if block) + "\n"


def _body(crontab: Crontab, environments: dict[Environment, str]) -> list[list[str]]:
    """Jobs and comments in the crontab's order. A comment stays attached to what it stood right above."""
    parts = {line: comment_lines(text) for line, text in crontab.comments.items()}
    parts |= {entry.line: _job(entry, environments) for entry in crontab.entries}
    parts |= {each.line: _left_out(each) for each in crontab.left_out}
    blocks: list[list[str]] = []
    for line in sorted(parts):
        if line - 1 not in crontab.comments:
            blocks.append([])
        blocks[-1] += parts[line]
    return blocks


def _job(entry: Entry, environments: dict[Environment, str]) -> list[str]:
    lines = comment_lines(f"From line {entry.line}.")
    for note in entry.notes:
        lines += comment_lines(f"- {note}", hanging="  ")
    lines += ["app.command(", *string_lines("", entry.name), *string_lines("", entry.command)]
    if entry.stdin is not None:
        # cron ends the input with a newline if it lacks one.
        lines += string_lines("stdin=", entry.stdin.removesuffix("\n") + "\n")
    lines += string_lines("schedule=", entry.schedule)
    lines += string_lines("timezone=", entry.timezone) if entry.timezone else ["    timezone=TIMEZONE,"]
    if entry.env:
        lines.append(f"    env={environments[tuple(entry.env.items())]},")
    lines += string_lines("cwd=", entry.env["HOME"]) if entry.env.get("HOME") else ["    cwd=HOME,"]
    return [*lines, '    catch_up="none",', '    overlap="allow",', "    retry=Retry(attempts=1),", ")"]


def _left_out(line: LeftOut) -> list[str]:
    return comment_lines(f"Line {line.line} is not imported: {line.reason}") + comment_lines(
        f"> {hide_passwords(line.text)}"
    )

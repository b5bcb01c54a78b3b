"""An item's steps, waits and children, for people."""

from collections.abc import Iterator, Sequence
from zoneinfo import ZoneInfo

from rich.console import RenderableType
from rich.padding import Padding
from rich.text import Text

from cronfan.admin.steps import Step
from cronfan.model.json_text import write_json
from cronfan_tools import terminal
from cronfan_tools.wording import children_text, command

_VALUE_CHARS = 200


def in_full(steps: Sequence[Step], zone: ZoneInfo) -> Iterator[RenderableType]:
    if not steps:
        return
    rows = (
        (
            step.name,
            step.kind.value,
            terminal.state(step.state),
            terminal.moment(step.ended_at, zone),
            None if step.ended_at else terminal.moment(step.deadline, zone),
            step.signal,
            _outcome(step),
        )
        for step in steps
    )
    table = terminal.table(("Step", "Kind", "State", "Ended", "Until", "Signal", "Value"), rows)
    yield Padding(table, (0, 0, 0, 2), expand=False)
    for step in steps:
        for child in step.children.unfinished if step.children else ():
            if child.state in ("dead", "cancelled"):
                look = terminal.text(f". See {command('items', child.job, '--id', str(child.id))}")
                yield Text.assemble(terminal.text(f"  Child {child.key} is "), terminal.state(child.state), look)


def _outcome(step: Step) -> str | None:
    if step.children:
        return f"{step.children.job}: {children_text(step.children.counts)}"
    return None if step.value is None else terminal.cut(write_json(step.value, ensure_ascii=False), _VALUE_CHARS)

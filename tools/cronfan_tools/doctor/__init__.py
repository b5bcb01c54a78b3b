"""`cronfan doctor`: checks that name a cause and a fix, and change nothing."""

from collections import Counter
from collections.abc import Callable, Iterator
from dataclasses import replace

from rich.console import RenderableType
from rich.table import Table

from cronfan import App
from cronfan.errors import CronfanError
from cronfan.hooks import is_hook
from cronfan.model.masking import redact
from cronfan_tools.doctor.alerts import check_alerts
from cronfan_tools.doctor.broker import check_broker
from cronfan_tools.doctor.database import check_database
from cronfan_tools.doctor.django_settings import check_django
from cronfan_tools.doctor.finding import Finding
from cronfan_tools.doctor.services import check_services
from cronfan_tools.terminal import text
from cronfan_tools.wording import counted

_STYLES = {"ok": "green", "warning": "yellow", "problem": "bold red", "unchecked": "yellow"}


def examine(load: Callable[[], App]) -> list[Finding]:
    return [replace(finding, message=" ".join(redact(finding.message).split())) for finding in _findings(load)]


def _findings(load: Callable[[], App]) -> Iterator[Finding]:
    try:
        app = load()
    except CronfanError as error:
        yield Finding("app", "problem", str(error), "Correct that; the other checks need the app and its settings.")
        return
    names = set(app.jobs)
    coded = counted(sum(not is_hook(name) for name in names), "job")
    yield Finding("app", "ok", f"The app loads, with {coded}." if names else "No jobs in code; using the stored ones.")
    findings, status = check_database(app)
    yield from findings
    yield from check_django()
    if status:
        yield from check_services(app.settings, status)
        yield from check_alerts(app)
        names |= {job.name for job in status.jobs} | {job for worker in status.workers for job in worker.jobs}
        # A renamed job keeps its queue.
        names = app._stored(None)._names.to_stored(names, "jobs")
    else:
        yield Finding("services", "unchecked", "The leader and the workers can be seen only in the database.")
    yield from check_broker(app.settings, sorted(names))


def render(findings: list[Finding]) -> Iterator[RenderableType]:
    grid = Table.grid(padding=(0, 2))
    for overflow in ("crop", "crop", "fold"):
        grid.add_column(overflow=overflow, no_wrap=overflow == "crop")
    for finding in findings:
        grid.add_row(text(finding.level, _STYLES[finding.level]), text(finding.check), text(finding.message))
        if finding.fix:
            grid.add_row("", "", text(f"Fix: {finding.fix}", "bold"))
    yield grid
    yield ""
    yield _verdict(Counter(finding.level for finding in findings))


def _verdict(levels: Counter[str]) -> RenderableType:
    found = [counted(levels[level], level) for level in ("problem", "warning") if levels[level]]
    if levels["unchecked"] and not levels["problem"]:
        found.append(f"{counted(levels['unchecked'], 'check')} not made")
    if not found:
        return text("No problems found.", "green")
    return text(f"{', '.join(found)}.", "red" if levels["problem"] else "yellow")

"""What the demo does and says. Every number that it reports is read back from the database."""

import json
import time
from collections.abc import Collection
from datetime import UTC, date, datetime

from sqlalchemy import func, select

from cronfan import App
from cronfan.admin import repairs, reports
from cronfan.admin.reports import Selection
from cronfan.admin.status import owed_periods
from cronfan.errors import CronfanError
from cronfan.model.item_states import ItemState
from cronfan_tools import terminal
from cronfan_tools.demo import shop
from cronfan_tools.demo.stage import Stage, set_stage
from cronfan_tools.progress import FINISHED, RunProgress
from cronfan_tools.wording import counted

CUSTOMERS = 3_000
MONTHS = 3
_TAX_RATES = {"CZ": 0.21, "DE": 0.19, "FR": 0.2}
_FORGOTTEN_RATE = {"IS": 0.24}
_STALLED_SECONDS = 90


def tell() -> bool:
    """Returns whether every customer was billed exactly once for every month."""
    began, today = time.monotonic(), datetime.now(UTC)
    year, month = divmod(today.year * 12 + today.month - MONTHS, 12)
    with set_stage(date(year, month + 1, 1)) as stage:
        app = stage.app
        broker = "private RabbitMQ queues" if app.settings.broker_url else "no broker"
        _say(f"cronfan demo, on {app.database.dialect.scratch_title} and {broker}", "bold")
        _open_shop(stage)
        months = [period.key for period in owed_periods(app, shop.JOB, MONTHS)]
        _heading(f"1. A shop bills {CUSTOMERS:,} customers monthly, but its scheduler has been down.")
        _say(f"  Owed: {', '.join(months)}")

        _heading("2. A scheduler and a worker start, and catch up, oldest month first.")
        stage.start("scheduler")
        width = "2" if app.database.dialect.concurrent_writers else "1"
        stage.start("worker", "--processes", width, "--threads", width)
        _follow(stage, months)

        _heading("3. Not everything went well.")
        _report_failures(app)

        _heading(f"4. Add the missing tax rate, then run `cronfan retry {shop.JOB}`.")
        (stage.folder / shop.TAX_RATES_FILE).write_text(json.dumps(_TAX_RATES | _FORGOTTEN_RATE))
        _say(f"  Retrying {counted(repairs.retry(app, Selection(shop.JOB)).items, 'dead item')}.")
        _follow(stage, months)

        _heading("5. The invoice table, which has no unique constraint, says:")
        right = audit(app, months, CUSTOMERS)
    _say(f"Took {time.monotonic() - began:.0f} s. Everything that the demo made is gone.", "dim")
    return right


def _open_shop(stage: Stage) -> None:
    (stage.folder / shop.TAX_RATES_FILE).write_text(json.dumps(_TAX_RATES))
    countries, forgotten = list(_TAX_RATES), next(iter(_FORGOTTEN_RATE))
    rows = [
        {
            "id": number,
            "country": forgotten if number % 750 == 9 else countries[number % 3],
            "cents": 900 + number % 4 * 500,
        }
        for number in range(1, CUSTOMERS + 1)
    ]
    with stage.app.database.write() as tx:
        shop.metadata.create_all(tx.connection)
        tx.execute(shop.customers.insert(), rows)


def _follow(stage: Stage, months: Collection[str]) -> None:
    last: list[reports.RunReport] = []
    moved_at = time.monotonic()
    with RunProgress() as progress:
        while len(last) < len(months) or any(run.state not in FINISHED for run in last):
            time.sleep(0.2)
            stage.check_services()
            runs = [run for run in reversed(reports.runs(stage.app, shop.JOB)) if run.period in months]
            if runs != last:
                last, moved_at = runs, time.monotonic()
                progress.update(runs)
            elif time.monotonic() - moved_at > _STALLED_SECONDS:
                raise CronfanError(f"The demo made no progress for {_STALLED_SECONDS} s.\n{stage.logs()}")


def _report_failures(app: App) -> None:
    timed_out = Selection(shop.JOB, error=shop.GATEWAY_ERROR)
    recovered = reports.items(app, timed_out, state=ItemState.DONE, limit=CUSTOMERS * MONTHS)
    _say(f"  {counted(len(recovered), 'payment call')} timed out, rolled back, and succeeded on a retry.")
    for group in reports.dead_groups(app, shop.JOB):
        _say(f"  {counted(group.count, 'item')} died after {shop.ATTEMPTS} attempts: {group.error}", "red")


def audit(app: App, months: Collection[str], customers: int) -> bool:
    c = shop.invoices.c
    query = select(c.month, func.count(), func.count(c.customer_id.distinct())).where(c.month.in_(months))
    with app.database.read() as tx:
        found = {month: (rows, billed) for month, rows, billed in tx.execute(query.group_by(c.month).order_by(c.month))}
    for month, (rows, billed) in found.items():
        _say(f"  {month}  {rows:,} invoices for {billed:,} customers")
    total, right = sum(rows for rows, _ in found.values()), found == dict.fromkeys(months, (customers, customers))
    if right:
        _heading(f"{total:,} invoices: every customer was billed exactly once for every month.", "bold green")
    else:
        _heading(f"{total:,} invoices, which is wrong: each month should have one for each of {customers:,}.", "red")
    return right


def _say(line: str, style: str = "") -> None:
    terminal.show(terminal.text(line, style))


def _heading(line: str, style: str = "bold") -> None:
    terminal.show("", terminal.text(line, style))

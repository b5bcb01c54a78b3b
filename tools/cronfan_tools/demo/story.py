"""What the demo does and says. Every number that it reports is read back from the database."""

import json
import time
from collections.abc import Callable, Collection, Sequence
from dataclasses import replace
from datetime import UTC, date, datetime

from sqlalchemy import Table, func, select

from cronfan import App
from cronfan.admin import amendments, approving, repairs, reports
from cronfan.admin.actors import actor
from cronfan.admin.history import history
from cronfan.admin.reports import RunReport, Selection
from cronfan.admin.reviewing import StageReview
from cronfan.admin.status import owed_periods
from cronfan.errors import CronfanError
from cronfan.model.item_states import ItemState
from cronfan_tools import review_text, terminal
from cronfan_tools.demo import shop
from cronfan_tools.demo.stage import LEASE_SECONDS, Stage, set_stage
from cronfan_tools.progress import FINISHED, RunProgress
from cronfan_tools.wording import counted

CUSTOMERS = 300
MONTHS = 3
_TAX_RATES = {"CZ": 0.21, "DE": 0.19, "FR": 0.2}
_FORGOTTEN_RATE = {"IS": 0.24}
_PRICE = 900
_UNLUCKY_CUSTOMER = 9
_STALLED_SECONDS = 90


def tell() -> bool:
    """Returns whether every customer was billed and mailed exactly once a month, and every summary is right."""
    began, today = time.monotonic(), datetime.now(UTC)
    year, index = divmod(today.year * 12 + today.month - MONTHS, 12)
    with set_stage(date(year, index + 1, 1)) as stage:
        app = stage.app
        broker = "private RabbitMQ queues" if app.settings.broker_url else "no broker"
        _say(f"cronfan demo, on {app.database.dialect.scratch_title} and {broker}", "bold")
        _open_shop(stage)
        months = [period.key for period in owed_periods(app, shop.BILL, MONTHS)]
        _set_prices(stage, dict.fromkeys(months, _PRICE) | {months[-1]: 10 * _PRICE})
        _heading(f"1. A shop bills {CUSTOMERS:,} customers monthly, but its scheduler has been down.")
        _say("  Each customer passes bill, pdf and mail. Then one summary adds up the month.")
        _say(f"  A canary of {shop.CANARY} customers goes first, and the rest waits for approval.")
        _say(f"  Owed: {', '.join(months)}")

        _heading("2. A scheduler and a worker start, and catch up, oldest month first.")
        stage.start("scheduler")
        _start_worker(stage)
        _review_canary(stage, months[0])
        _approve(app, months[0])
        _follow(stage, months[:1], lambda runs: sum(run.counts.done for run in runs) >= CUSTOMERS)

        _heading(
            f"3. The worker is killed with SIGKILL. Another gets its items once its {LEASE_SECONDS} s lease is over."
        )
        stage.kill("worker")
        _start_worker(stage)
        for month in months[1:-1]:
            _review_canary(stage, month)
            _approve(app, month)
        _follow(stage, months[:-1], _have_finished(len(shop.STAGES) * len(months[:-1])))

        _heading(f"4. The price for {months[-1]} is wrong, as `cronfan approve {shop.BILL} --dry-run` shows.")
        _mend_price(stage, months)
        _follow(stage, months[-1:], _have_finished(len(shop.STAGES)))

        _heading("5. Not everything else went well either.")
        _report_failures(app)

        _heading(f"6. Add the missing tax rate, then run `cronfan retry {shop.BILL}`. The mails and summaries follow.")
        (stage.folder / shop.TAX_RATES_FILE).write_text(json.dumps(_TAX_RATES | _FORGOTTEN_RATE))
        retried = repairs.retry(app, Selection(shop.BILL), by=actor("demo", "cli"))
        _say(f"  Retrying {counted(retried.items, 'dead item')}.")
        _follow(stage, months, _have_finished((len(shop.STAGES) + 1) * len(months)))
        _report_records(app)

        _heading("7. The shop's tables, which have no unique constraint, say:")
        right = check_books(app, months, CUSTOMERS)
    _say(f"Took {time.monotonic() - began:.0f} s. Everything that the demo made is gone.", "dim")
    return right


def _open_shop(stage: Stage) -> None:
    (stage.folder / shop.TAX_RATES_FILE).write_text(json.dumps(_TAX_RATES))
    countries, forgotten = list(_TAX_RATES), next(iter(_FORGOTTEN_RATE))
    rows = [
        {
            "id": number,
            "country": forgotten if number % 100 == _UNLUCKY_CUSTOMER else countries[number % 3],
            "seats": 1 + number % 4,
        }
        for number in range(1, CUSTOMERS + 1)
    ]
    with stage.app.database.write() as tx:
        shop.metadata.create_all(tx.connection)
        tx.execute(shop.customers.insert(), rows)


def _set_prices(stage: Stage, prices: dict[str, int]) -> None:
    # Renamed into place, since a handler may be reading it.
    (draft := stage.folder / "draft.json").write_text(json.dumps(prices))
    draft.replace(stage.folder / shop.PRICES_FILE)


def _review_canary(stage: Stage, month: str) -> StageReview:
    """Wait until the month's canary has ended in every stage, and say how its total compares."""
    deadline = time.monotonic() + _STALLED_SECONDS
    while time.monotonic() < deadline:
        for review in approving.preview(stage.app, shop.BILL).reviews:
            if review.period == month and not any(each.counts.queued or each.counts.running for each in review.stages):
                _report_canary(month, review.stages[0])
                return review.stages[0]
        time.sleep(0.4)
        stage.check_services()
    raise CronfanError(f"The canary for {month} did not end within {_STALLED_SECONDS} s.\n{stage.logs()}")


def _report_canary(month: str, bills: StageReview) -> None:
    (cents,) = (total for total in bills.totals if total.field == "cents")
    line = f"  The canary for {month} billed {counted(bills.counts.done, 'customer')} {cents.total / 100:,.2f} EUR"
    if cents.previous is not None:
        line += f", against {cents.previous / 100:,.2f} for {bills.previous_period}: {review_text.change(cents)}"
    _say(f"{line}.", "" if cents.previous in (None, cents.comparable) else "red")


def _approve(app: App, month: str) -> None:
    approved = approving.approve(app, shop.BILL, month, by=actor("finance", "cli"))
    _say(f"  Finance approves {', '.join(approved.periods)}.")


def _mend_price(stage: Stage, months: Sequence[str]) -> None:
    app, month = stage.app, months[-1]
    billed = _review_canary(stage, month).counts.total
    _say(f"  The other {CUSTOMERS - billed:,} have not been billed. Mend the price, and `cronfan redo` the canary.")
    _set_prices(stage, dict.fromkeys(months, _PRICE))
    amendments.redo(app, Selection(shop.BILL, month), followers="all", refresh=False, by=actor("demo", "cli"))
    _review_canary(stage, month)
    _approve(app, month)


def _start_worker(stage: Stage) -> None:
    width = "2" if stage.app.database.dialect.concurrent_writers else "1"
    stage.start("worker", "--processes", width, "--threads", width)


def _have_finished(count: int) -> Callable[[Sequence[RunReport]], bool]:
    return lambda runs: sum(run.state in FINISHED for run in runs) >= count


def _follow(stage: Stage, months: Collection[str], until: Callable[[Sequence[RunReport]], bool]) -> None:
    last: list[RunReport] = []
    moved_at = time.monotonic()
    with RunProgress() as progress:
        while not until(last):
            time.sleep(0.4)
            stage.check_services()
            runs = [run for job in (*shop.STAGES, shop.SUMMARY) for run in reports.runs(stage.app, job)]
            runs = sorted((run for run in runs if run.period in months), key=lambda run: run.period)
            if runs != last:
                last, moved_at = runs, time.monotonic()
                progress.update([replace(run, period=f"{run.period} {run.job:<7}") for run in runs])
            elif time.monotonic() - moved_at > _STALLED_SECONDS:
                raise CronfanError(f"The demo made no progress for {_STALLED_SECONDS} s.\n{stage.logs()}")


def _report_failures(app: App) -> None:
    timed_out = Selection(shop.BILL, error=shop.GATEWAY_ERROR)
    recovered = reports.items(app, timed_out, state=ItemState.DONE, limit=CUSTOMERS * MONTHS)
    _say(f"  {counted(len(recovered), 'payment call')} timed out, rolled back, and succeeded on a retry.")
    for group in reports.dead_groups(app, shop.BILL):
        _say(f"  {counted(group.count, 'bill')} died after {shop.ATTEMPTS} attempts: {group.error}", "red")
    mails, summaries = (sum(run.counts.done for run in reports.runs(app, job)) for job in (shop.MAIL, shop.SUMMARY))
    _say(f"  They hold back only their own mails: {mails:,} are out. Summaries made too early: {summaries}.")
    _report_history(app)


def _report_history(app: App) -> None:
    latest = history(app, shop.MAIL, _UNLUCKY_CUSTOMER)[0]
    why = f" ({latest.note})" if latest.note else ""
    _say(f"  `cronfan history {shop.MAIL} {_UNLUCKY_CUSTOMER}` says of {latest.period}: {latest.outcome}{why}")


def _report_records(app: App) -> None:
    _report_history(app)
    for entry in reversed(reports.audit(app)):
        what = counted(entry.items, "item") if entry.items else entry.period
        _say(f"  `cronfan audit` says: {entry.action} of {what} of {entry.job}, by {entry.actor}")


def check_books(app: App, months: Collection[str], customers: int) -> bool:
    right, total = True, 0
    for month in months:
        (invoices, billed), (mails, mailed) = (_rows_and_customers(app, t, month) for t in (shop.invoices, shop.mails))
        with app.database.read() as tx:
            cents = tx.execute(select(func.sum(shop.invoices.c.cents)).where(shop.invoices.c.month == month)).scalar()
            summed = list(tx.execute(select(shop.summaries.c.cents).where(shop.summaries.c.month == month)).scalars())
        corrections = _rows_and_customers(app, shop.corrections, month)[0]
        corrected = f" and {counted(corrections, 'correction')}" if corrections else ""
        summary = " and ".join(f"{each / 100:,.2f}" for each in summed) or "nothing"
        _say(
            f"  {month}  {invoices:,} invoices for {billed:,} customers, {mails:,} mails{corrected}; "
            f"{(cents or 0) / 100:,.2f} EUR, and the summary says {summary}"
        )
        right &= {invoices, billed, mails, mailed} == {customers} and summed == [cents]
        total += invoices
    if right:
        _heading(
            f"{total:,} invoices: every customer was billed and mailed exactly once for every month.", "bold green"
        )
        _say("Only the canary saw the wrong price. Its invoices were replaced, and a correction went out for each.")
    else:
        _heading("That is wrong: each month needs one invoice and one mail per customer, and one right summary.", "red")
    return right


def _rows_and_customers(app: App, table: Table, month: str) -> tuple[int, int]:
    query = select(func.count(), func.count(table.c.customer_id.distinct())).where(table.c.month == month)
    with app.database.read() as tx:
        rows, customers = tx.execute(query).one()
    return rows, customers


def _say(line: str, style: str = "") -> None:
    terminal.show(terminal.text(line, style))


def _heading(line: str, style: str = "bold") -> None:
    terminal.show("", terminal.text(line, style))

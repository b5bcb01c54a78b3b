"""The command for the rows of the inbox that could not become items."""

from typing import Annotated
from zoneinfo import ZoneInfo

import typer

from cronfan import App
from cronfan.admin import intake
from cronfan.admin.actors import actor
from cronfan.errors import UsageError
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.options import By, DryRun, Json, Limit
from cronfan_tools.cli.output import mention_more, print_json, say
from cronfan_tools.wording import counted

_CELL_CHARS = 60


def inbox(
    retry: Annotated[bool, typer.Option("--retry", help="Have the scheduler read the rows again.")] = False,
    discard: Annotated[bool, typer.Option("--discard", help="Delete the rows.")] = False,
    row_id: Annotated[
        int | None, typer.Option("--id", min=1, max=2**63 - 1, metavar="N", help="Only this row.")
    ] = None,
    everything: Annotated[bool, typer.Option("--all", help="Discard every rejected row.")] = False,
    limit: Limit = 50,
    dry_run: DryRun = False,
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """List the rejected rows of cronfan_inbox with their reasons, or retry or discard them."""
    if retry and discard:
        raise UsageError("Give --retry or --discard, not both")
    if discard and row_id is None and not everything:
        raise UsageError("Say what to discard, with --id or --all")
    loaded = ready_app(app)
    if not retry and not discard:
        _list(loaded, row_id, limit, as_json)
        return
    rows = intake.settle_rejected(loaded, row_id, retry=retry, dry_run=dry_run, by=actor(by, "cli"))
    if as_json:
        print_json({"rows": rows, "dry_run": dry_run})
    else:
        verbs = ("Would retry", "Would discard") if dry_run else ("Retrying", "Discarded")
        say(f"{verbs[discard]} {counted(rows, 'rejected row')}.")


def _list(app: App, row_id: int | None, limit: int, as_json: bool) -> None:
    found = intake.rejected(app, limit=limit + 1, row_id=row_id)
    if as_json:
        print_json(found[:limit])
    elif not found:
        say("No rejected row matches." if row_id else "The inbox has no rejected row.")
    else:
        from cronfan_tools import terminal

        rows = (
            (
                *(str(row.id), terminal.moment(row.created_at, ZoneInfo("UTC"))),
                *(
                    text and terminal.cut(text, _CELL_CHARS)
                    for text in (row.job or None, row.signal, row.key, row.payload)
                ),
                row.reason,
            )
            for row in found[:limit]
        )
        terminal.show(terminal.table(("Id", "Inserted (UTC)", "Job", "Signal", "Key", "Payload", "Reason"), rows))
    mention_more(len(found), limit)

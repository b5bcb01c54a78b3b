"""The arguments and options that several commands share."""

import contextlib
from typing import Annotated

import typer

from cronfan import App
from cronfan.admin.reports import MAX_KEYS, Selection
from cronfan.errors import UsageError
from cronfan.hooks import is_hook
from cronfan.model.json_text import JsonText
from cronfan.store.jobs import definitions as jobs
from cronfan_tools.cli.app_option import any_app
from cronfan_tools.cli.key_files import MAX_MIB, read_keys
from cronfan_tools.input_files import parse_payload, read_text
from cronfan_tools.periods import period_key

# More than a payload may have, since indentation, escapes and UTF-16 make the same JSON longer.
_MAX_STDIN_MIB = 8


def job_names(ctx: typer.Context, incomplete: str) -> list[str]:
    """For shell completion, where an error would only garble the user's line."""
    names: list[str] = []
    with contextlib.suppress(Exception):
        app = any_app(ctx.params.get("app") or ctx.find_root().params.get("app"))
        if not (names := list(app.jobs)):
            with app.database.read() as tx:
                names = [job.name for job in jobs.everything(tx)]
    return sorted(name for name in names if name.startswith(incomplete) and not is_hook(name))


JobArgument = Annotated[str, typer.Argument(metavar="JOB", help="The job's name.", autocompletion=job_names)]
PayloadArgument = Annotated[str | None, typer.Argument(metavar="[JSON]", help="The payload; - reads it from stdin.")]
Json = Annotated[bool, typer.Option("--json", help="Print JSON, and nothing else, on stdout.")]
Limit = Annotated[int, typer.Option(min=1, max=10**9, metavar="N", help="List at most this many.")]
DryRun = Annotated[bool, typer.Option("--dry-run", help="Say what would change, and change nothing.")]
PeriodFilter = Annotated[str | None, typer.Option("--period", metavar="P", help="Only this period.")]
KeyFilter = Annotated[
    list[str] | None, typer.Option("--key", metavar="K", help="Only items with exactly this key; repeatable.")
]
KeyFiles = Annotated[
    list[str] | None,
    typer.Option(
        "--keys-from",
        metavar="FILE",
        help=f"The same, with a key on each line; - is stdin. At most {MAX_KEYS:,} keys and {MAX_MIB} MiB.",
    ),
]
GroupFilter = Annotated[str | None, typer.Option("--group", metavar="G", help="Only items of this group.")]
StaleFilter = Annotated[bool, typer.Option("--stale", help="Only items whose parent was redone after they ran.")]
By = Annotated[str | None, typer.Option("--by", metavar="NAME", help="For the audit trail. Default: the system user.")]
ErrorFilter = Annotated[
    str | None, typer.Option("--error", metavar="TEXT", help="Only items whose last error contains this, in any case.")
]
IdFilter = Annotated[int | None, typer.Option("--id", min=1, max=2**63 - 1, metavar="N", help="Only this item.")]


def payload_of(argument: str | None) -> JsonText | None:
    text = read_text("-", max_mib=_MAX_STDIN_MIB) if argument == "-" else argument
    return None if text is None else parse_payload(text, """Quote it for the shell, as in '{"id": 7}'""")


def selection(
    app: App,
    job: str,
    period: str | None,
    keys: list[str] | None,
    key_files: list[str] | None,
    group: str | None,
    error: str | None,
    item_id: int | None,
    stale: bool = False,
) -> Selection:
    # An unset shell variable must not widen a filter to everything.
    if error is not None and not error.strip():
        raise UsageError("--error needs some text to look for")
    named = [*(keys or ()), *(key for file in dict.fromkeys(key_files or ()) for key in read_keys(app, job, file))]
    key = tuple(dict.fromkeys(named)) or None
    return Selection(
        job, period=period_key(app, job, period), key=key, error=error, item_id=item_id, stale=stale, group=group
    )

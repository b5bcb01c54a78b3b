"""The command that sends a signal."""

from typing import Annotated, cast

import typer

from cronfan.admin import signals
from cronfan.admin.actors import actor
from cronfan.model.enqueue_rules import OnConflict
from cronfan_tools.cli.app_option import AppOption, ready_app
from cronfan_tools.cli.options import By, Json, PayloadArgument, payload_of
from cronfan_tools.cli.output import print_json, say
from cronfan_tools.wording import signal_outcome


def signal(
    name: Annotated[str, typer.Argument(metavar="NAME", help="As the handler gives it to ctx.wait_for.")],
    payload: PayloadArgument = None,
    replace: Annotated[bool, typer.Option("--replace", help="Mend the payload of a signal that was sent.")] = False,
    on_conflict: Annotated[
        str, typer.Option(metavar="error|ignore", help="For a known name with another payload.")
    ] = "error",
    by: By = None,
    as_json: Json = False,
    app: AppOption = None,
) -> None:
    """Send a signal, which wakes the items that wait for it, now or later."""
    value, choice = payload_of(payload), cast(OnConflict, on_conflict)
    sent = signals.send(ready_app(app), name, value, replace=replace, on_conflict=choice, by=actor(by, "cli"))
    if as_json:
        print_json(sent)
    else:
        say(signal_outcome(sent))

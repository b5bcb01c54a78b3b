"""`--app`, which may stand before or after the command."""

import os
from typing import Annotated

import typer

from cronfan import App
from cronfan.errors import UsageError
from cronfan.loading import load_app

AppOption = Annotated[
    str | None, typer.Option("--app", "-A", metavar="MODULE:ATTR", help="Where the App is. Default: CRONFAN_APP.")
]


def remember_app(app: AppOption = None) -> None:
    """Scheduled and enqueued work that survives crashes."""
    if app:
        os.environ["CRONFAN_APP"] = app


def app_reference(option: str | None) -> str:
    """For commands that run the app's code."""
    if reference := option or os.environ.get("CRONFAN_APP"):
        return reference
    raise UsageError("Say where your jobs are, with --app module:attr or CRONFAN_APP")


def any_app(option: str | None) -> App:
    """The user's app, or else one without jobs, which knows just the CRONFAN_* settings."""
    reference = option or os.environ.get("CRONFAN_APP")
    return load_app(reference) if reference else App()

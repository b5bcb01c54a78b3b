"""`--app`, which may stand before or after the command."""

import contextlib
import os
import sys
import sysconfig
import traceback
from typing import Annotated

import typer

from cronfan import App
from cronfan.app import load_app
from cronfan.errors import ConfigError, CronfanError, UsageError
from cronfan.model.text import error_text
from cronfan.store.schema import formats

AppOption = Annotated[
    str | None, typer.Option("--app", "-A", metavar="MODULE:ATTR", help="Where the App is. Default: CRONFAN_APP.")
]


def _print_version(wanted: bool) -> None:
    if wanted:
        from importlib.metadata import version

        print(f"cronfan {version('cronfan')}")
        raise typer.Exit


def remember_app(
    app: AppOption = None,
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Print the version and exit.")
    ] = False,
) -> None:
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
    return users_app(reference) if reference else App()


def ready_app(option: str | None) -> App:
    """`any_app`, once its database has been found migrated."""
    app = any_app(option)
    formats.check(app.database)
    return app


def users_app(reference: str) -> App:
    try:
        # What the app prints on import must not end up in a command's JSON.
        with contextlib.redirect_stdout(sys.stderr):
            return load_app(reference)
    except CronfanError:
        raise
    except Exception as error:
        raise ConfigError(f"Cannot load the app {reference!r}: {error_text(error)}{_place(error)}") from None


def _place(error: Exception) -> str:
    """The last line of the user's own code on the way to the error. A SyntaxError names its place itself."""
    if isinstance(error, SyntaxError):
        return ""
    frames = traceback.extract_tb(error.__traceback__)
    libraries = ("<", *(sysconfig.get_path(name) for name in ("stdlib", "purelib", "platlib")))
    own = [frame for frame in frames if not frame.filename.startswith(libraries)]
    last = (own or frames)[-1]
    return f" ({last.filename}, line {last.lineno})"

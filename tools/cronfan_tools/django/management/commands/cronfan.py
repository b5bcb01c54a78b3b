"""`manage.py cronfan …`, which hands its arguments to the `cronfan` command."""

import argparse
import os
import sys
from typing import Any

from django.core.management.base import BaseCommand

from cronfan_tools.django import app


class Command(BaseCommand):
    help = "Runs a cronfan command on this project's jobs and database, as in: manage.py cronfan worker"
    requires_system_checks = ()

    def add_arguments(self, parser: argparse.ArgumentParser) -> None:
        parser.add_argument("args", nargs=argparse.REMAINDER)

    def run_from_argv(self, argv: list[str]) -> None:
        # Django has applied these two already. Its parser would take or refuse cronfan's own flags.
        parser = argparse.ArgumentParser(add_help=False, allow_abbrev=False)
        parser.add_argument("--settings")
        parser.add_argument("--pythonpath")
        self.handle(*parser.parse_known_args(argv[2:])[1])

    def handle(self, *arguments: str, **_: Any) -> None:
        from cronfan_tools.cli import main

        # The services start fresh interpreters, which must find the project wherever manage.py was called from.
        os.environ["PYTHONPATH"] = os.pathsep.join(dict.fromkeys(sys.path))
        os.environ["CRONFAN_APP"] = "cronfan_tools.django:app"
        try:
            main(arguments)
        except SystemExit as ending:
            if ending.code:
                raise
        finally:
            app._in_command = False

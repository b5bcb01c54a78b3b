"""Finding the app that `module:attribute` names."""

import importlib
import os
import sys

from cronfan.app import App
from cronfan.errors import ConfigError


def load_app(reference: str) -> App:
    """Import the app from the current folder, with all of its jobs. The attribute defaults to `app`."""
    module_name, _, attribute = reference.partition(":")
    module_name = module_name.removesuffix(".py").removeprefix("./").replace("/", ".")
    if not module_name or module_name.startswith("."):
        raise ConfigError(f"--app or CRONFAN_APP must look like shop.jobs:app, not {reference!r}")
    if os.getcwd() not in sys.path:
        sys.path.insert(0, os.getcwd())
    try:
        app = getattr(importlib.import_module(module_name), attribute or "app", None)
        if not isinstance(app, App):
            raise ConfigError(f"The module {module_name!r} has no cronfan App named {attribute or 'app'!r}")
        app.definitions()
    except ModuleNotFoundError as error:
        raise ConfigError(f"Cannot load the app {reference!r} from {os.getcwd()}: {error}") from None
    return app

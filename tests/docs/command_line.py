"""The commands and flags that `cronfan` really has."""

from typer.main import get_command

from cronfan_tools.cli import cli


def _flags(command):
    names = {name for parameter in command.params for name in (*parameter.opts, *parameter.secondary_opts)}
    return {name for name in names if name.startswith("-")} | {"--help"}


_GROUP = get_command(cli)
GLOBAL_FLAGS = _flags(_GROUP)
FLAGS = {name: _flags(command) for name, command in _GROUP.commands.items()}

"""Noticing a flag that is given twice with different values, of which the parser would silently keep the last."""

import copy
from typing import Any

from typer.core import TyperCommand, TyperGroup

from cronfan.errors import UsageError
from cronfan_tools.cli.output import remark

_GIVEN_BEFORE_COMMAND = "cronfan.given_before_command"


class Group(TyperGroup):
    """Leaves the verdict on its own flags to the command that follows them."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        ctx.meta[_GIVEN_BEFORE_COMMAND] = _values_given(self, ctx, args)
        return super().parse_args(ctx, args)


class Command(TyperCommand):
    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        before = ctx.meta.get(_GIVEN_BEFORE_COMMAND, {})
        given = _values_given(self, ctx, args)
        for flag in {**before, **given}:
            if len({*before.get(flag, ()), *given.get(flag, ())}) > 1 and not ctx.resilient_parsing:
                # The values are left out, since one may be a token.
                self.repeated(f"{flag} is given more than once, with different values")
        return super().parse_args(ctx, args)

    def repeated(self, complaint: str) -> None:
        raise UsageError(f"{complaint}. It takes only one, so run the command once for each")


class ServiceCommand(Command):
    """Start-up lines often override a default by repeating its flag, and must not fail for it."""

    def repeated(self, complaint: str) -> None:
        remark(f"Warning: {complaint}. Only the last one counts.")


def _values_given(command: Any, ctx: Any, args: list[str]) -> dict[str, list[object]]:
    """Every value of each flag that takes just one, found by parsing as if all flags could be repeated."""
    probe, single = copy.copy(command), {}
    probe.params = [copy.copy(param) for param in command.params]
    for param in probe.params:
        if param.param_type_name == "option" and not param.multiple:
            param.multiple, single[param.name] = True, "/".join([param.opts[0], *param.secondary_opts])
    values = probe.make_parser(ctx).parse_args(list(args))[0]
    return {flag: values[name] for name, flag in single.items() if name in values}

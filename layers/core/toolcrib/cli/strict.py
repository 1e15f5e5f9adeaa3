"""Refuses the options that the parser would accept and then drop."""

from typing import Any

from typer import BadParameter, Context
from typer.core import TyperGroup


class StrictGroup(TyperGroup):
    def resolve_command(self, ctx: Any, args: list[str]) -> Any:
        name, command, rest = super().resolve_command(ctx, args)
        if command:
            _check(command, Context(command, ctx, name), rest)
        return name, command, rest


def _check(command: Any, context: Context, args: list[str]) -> None:
    _, rest, given = command.make_parser(context).parse_args(list(args))
    options = [each for each in given if each.param_type_name == "option"]
    for option in options:
        takes_a_value = not option.is_flag or option.secondary_opts
        if takes_a_value and not option.multiple and options.count(option) > 1:
            raise BadParameter("it may be given only once.", context, option)
    if isinstance(command, TyperGroup) and rest and (inner := command.commands.get(rest[0])):
        # A group's own options are for when it is run without a command.
        for option in options:
            if not option.is_eager:
                raise BadParameter(f"put it after `{rest[0]}`.", context, option)
        _check(inner, Context(inner, context, rest[0]), rest[1:])

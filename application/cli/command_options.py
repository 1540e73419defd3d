"""A command's fields as arguments and options, chosen by their types."""

from collections.abc import Iterator, Mapping
from inspect import Parameter
from typing import Annotated, Any

import typer

from sagafold.api.command import Command
from sagafold.api.command_options import Option
from sagafold.api.parsing import parse_step
from sagafold.cli.options import parse_json, parse_object
from sagafold.domain.errors import InvalidArgument

_JSON_FORMS = " JSON text, @file, or - for standard input."
_JSON_PARSERS = {"json": parse_json, "object": parse_object}
_TYPES: dict[str, Any] = {"number": int, "list": list[str]}


def parameters_of(option: Option) -> Iterator[Parameter]:
    is_json = option.shape in _JSON_PARSERS
    text = option.help + (_JSON_FORMS if is_json else "")
    if option.shape == "flag":
        yield _parameter(option.name, bool, typer.Option(option.flag, help=text), False)
        if option.spelling.opposite:
            flag, text = option.spelling.opposite
            yield _parameter(f"not_{option.name}", bool, typer.Option(flag, help=text), False)
        return
    form: Any
    if option.spelling.argument:
        form = typer.Argument(metavar=option.spelling.argument, help=text)
    else:
        form = typer.Option(option.flag, metavar="JSON" if is_json else None, help=text)
    default = Parameter.empty if option.required else None
    yield _parameter(option.name, _TYPES.get(option.shape, str) | None, form, default)


def _parameter(name: str, kind: Any, form: Any, default: object) -> Parameter:
    return Parameter(
        name, Parameter.KEYWORD_ONLY, annotation=Annotated[kind, form], default=default
    )


def _value(option: Option, typed: Mapping[str, Any]) -> Any:
    """From what was typed for its parameters. None if it was left out."""
    given, spelling = typed[option.name], option.spelling
    if spelling.opposite and typed[f"not_{option.name}"]:
        if given:
            raise InvalidArgument(f"give {option.flag} or {spelling.opposite[0]}, not both")
        return False
    if option.shape == "flag":
        return given or None
    if parse := _JSON_PARSERS.get(option.shape):
        return parse(given, f"the {option.name}" if spelling.argument else option.flag)
    return parse_step(given) if option.shape == "step" else given


def read_command(kind: type[Command], options: list[Option], typed: Mapping[str, Any]) -> Command:
    values = {option.name: _value(option, typed) for option in options}
    # JSON's null is a value.
    nulls = {option.name for option in options if option.shape == "json" and typed[option.name]}
    return kind(**{k: value for k, value in values.items() if value is not None or k in nulls})

"""A command's fields as a person types them, on a command line or in a form."""

from collections.abc import Mapping, Sequence
from types import NoneType, UnionType
from typing import Any, Literal, Union, get_args, get_origin

from pydantic.fields import FieldInfo

from sagafold.api import commands
from sagafold.api.command import Command, Spelling
from sagafold.api.parsing import dump_json

Shape = Literal["flag", "json", "object", "list", "number", "step", "text"]


class Option:
    """One field of a command."""

    def __init__(self, name: str, field: FieldInfo) -> None:
        self.name, self.help = name, field.description or ""
        self.spelling = next((m for m in field.metadata if isinstance(m, Spelling)), Spelling())
        self.required = field.is_required() or self.spelling.required
        self.flag = f"--{name.replace('_', '-')}"
        self.shape = _shape_of(field.annotation)

    def words(self, value: Any) -> list[str]:
        """How a command line gives it this value."""
        if self.shape == "flag":
            opposite = self.spelling.opposite
            return [self.flag] if value else [opposite[0]] if opposite else []
        if self.shape in ("json", "object"):
            value = dump_json(value)
        if self.spelling.argument:
            return [str(value)]
        if self.shape == "number":
            return [self.flag, str(value)]
        # Joined to its flag, a text may begin with a dash.
        return [f"{self.flag}={each}" for each in (value if self.shape == "list" else [value])]


def _shape_of(annotation: Any) -> Shape:
    members = get_args(annotation) if get_origin(annotation) in (Union, UnionType) else [annotation]
    types = {get_origin(member) or member for member in members} - {NoneType}
    if bool in types:
        return "flag"
    if Any in types:
        return "json"
    if Mapping in types:
        return "object"
    if types & {list, tuple, Sequence}:
        return "list"
    return "number" if types == {int} else "step" if types == {int, str} else "text"


def options_of(kind: type[Command]) -> list[Option]:
    """Its own come first, and then those that every command has."""
    fields = sorted(kind.model_fields.items(), key=lambda item: item[0] in Command.model_fields)
    return [Option(name, field) for name, field in fields if name != "batch" or kind.is_repair]


KINDS: dict[str, type[Command]] = {
    kind.verb: kind
    for kind in (getattr(commands, name) for name in commands.__all__)
    if kind is not Command
}
"""Every command, by its verb."""

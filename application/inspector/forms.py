"""A command as a form holds it, and as a command line to copy."""

import shlex
from collections.abc import Iterator
from hashlib import sha256
from typing import Any

from sagafold.api.command import Command
from sagafold.api.command_options import Option, options_of
from sagafold.api.parsing import load_json, parse_step
from sagafold.engine import Engine
from sagafold.inspector.access import Access
from sagafold.inspector.formats import visible
from sagafold.inspector.query import Query


def own_options(kind: type[Command]) -> list[Option]:
    """The inspector itself fills in those that every command has."""
    return [option for option in options_of(kind) if option.name not in Command.model_fields]


def read_options(kind: type[Command], form: Query) -> dict[str, Any]:
    given = (option for option in own_options(kind) if form.text(option.name) is not None)
    return {option.name: _value(option, form) for option in given}


def _value(option: Option, form: Query) -> Any:
    text = form.given[option.name]
    match option.shape:
        case "flag":
            return form.choice(option.name, "yes", "no") == "yes"
        case "list":
            return form.lines(option.name)
        case "number":
            return form.number(option.name)
        case "step":
            return parse_step(text)
        case "json" | "object":
            return load_json(text, f"the {option.name}")
    return text


def signature(form: Query, access: Access) -> dict[str, Any]:
    return {"actor": access.actor, "reason": form.text("reason")}


def fingerprint(options: dict[str, Any]) -> str:
    """A form carries that of the options whose plan it shows, and only those can be confirmed."""
    return sha256(ascii(options).encode()).hexdigest()[:32]


def store_words(engine: Engine, app: str | None) -> list[str]:
    """How the command finds the store. A server's URL is never shown: it may hold a password."""
    if app or engine.host is not None:
        return ["--app", app or "MODULE:ENGINE"]
    return ["--db", engine.store_url] if engine.store_url else []


def command_line(
    store: list[str], kind: type[Command], chosen: list[str], values: dict[str, Any]
) -> str:
    """`chosen` is a run's id, or the options that filter runs."""

    def words(by_place: bool) -> Iterator[str]:
        for option in options_of(kind):
            if values.get(option.name) is not None and bool(option.spelling.argument) == by_place:
                given = option.words(values[option.name])
                # The escapes of `visible` are those of JSON, so the value stays the same.
                yield from map(visible, given) if option.shape in ("json", "object") else given

    arguments, flags = list(words(True)), list(words(False))
    has_dash = any(argument.startswith("-") for argument in arguments)
    rest = [*flags, "--", *arguments] if has_dash else [*arguments, *flags]
    return " ".join(map(_quoted, ["sagafold", *store, kind.verb, *chosen, *rest]))


def _quoted(word: str) -> str:
    """A terminal acts on a control character even inside quotes, and a page would hide it."""
    if visible(word) == word and min(word, default=" ") >= " ":
        return shlex.quote(word)
    plain = (c if c.isprintable() and c not in "'\\!" else _escaped(c) for c in word)
    return f"$'{''.join(plain)}'"


def _escaped(character: str) -> str:
    return "".join(f"\\{byte:03o}" for byte in character.encode(errors="surrogatepass"))

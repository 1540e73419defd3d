"""The options that choose runs, shared by the listing and the bulk commands."""

import inspect
import re
import sys
from collections.abc import Callable
from datetime import datetime
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, TypeVar
from uuid import UUID

import typer

from sagafold.api.filters import Filters
from sagafold.api.selection import Selecting
from sagafold.cli.shared import parse_time, resolve_id
from sagafold.domain.errors import AmbiguousId, InvalidArgument, WorkflowNotFound

T = TypeVar("T")
_ID = re.compile("[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)
_PREFIX = re.compile("[0-9a-f]{8}[-0-9a-f]*", re.IGNORECASE)
_HEADING = re.compile(r"((workflow|run)[_ ]?)?ids?\b|workflow\b", re.IGNORECASE)


def spread(**groups: Callable[..., Any]) -> Callable[[Callable[..., T]], Callable[..., T]]:
    """Give a command the options of each function, and that function's result as an argument."""
    options = {name: inspect.signature(group).parameters for name, group in groups.items()}

    def decorate(function: Callable[..., T]) -> Callable[..., T]:
        @wraps(function, updated=())
        def gathered(**given: Any) -> T:
            results = {
                name: group(**{option: given.pop(option) for option in options[name]})
                for name, group in groups.items()
            }
            return function(**given, **results)

        own = [p for p in inspect.signature(function).parameters.values() if p.name not in groups]
        added = [parameter for group in options.values() for parameter in group.values()]
        vars(gathered)["__signature__"] = inspect.Signature([*own, *added])
        return gathered

    return decorate


def _filter(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Filters")


def _time(text: str | None, what: str) -> datetime | None:
    return None if text is None else parse_time(text, what)


def listing_filters(
    status: Annotated[
        list[str] | None, _filter("--status", "In this status, or any of several.", "STATUS")
    ] = None,
    name: Annotated[str | None, _filter("--name", "Of this workflow.")] = None,
    version: Annotated[str | None, _filter("--version", "Of this definition version.")] = None,
    since: Annotated[str | None, _filter("--since", "Dispatched at or after.", "TIME")] = None,
    until: Annotated[str | None, _filter("--until", "Dispatched before.", "TIME")] = None,
    step: Annotated[str | None, _filter("--step", "At, or failed at, the step so named.")] = None,
    parent: Annotated[str | None, _filter("--parent", "Children of this run.", "ID")] = None,
    blocked: Annotated[bool, _filter("--blocked", "With a blocked undo.")] = False,
    left_standing: Annotated[
        bool, _filter("--left-standing", "With effects that a rewind left standing.")
    ] = False,
    unresolved: Annotated[bool, _filter("--unresolved", "With an unresolved effect.")] = False,
    needs_attention: Annotated[
        bool, _filter("--needs-attention", "Failed and not unwound, blocked, or unresolved.")
    ] = False,
) -> Filters:
    return {
        "status": [one.strip() for text in status for one in text.split(",")] if status else None,
        "name": name,
        "version": version,
        "since": _time(since, "--since"),
        "until": _time(until, "--until"),
        "step": step,
        "parent": None if parent is None else resolve_id(parent),
        "blocked": blocked or None,
        "left_standing": left_standing or None,
        "unresolved": unresolved or None,
        "needs_attention": needs_attention or None,
    }


def history_filters(
    ids: Annotated[
        str | None, _filter("--ids", "Those in a file, one a line; - is standard input.", "FILE")
    ] = None,
    error: Annotated[str | None, _filter("--error", "Whose error has this text.")] = None,
    ran_step: Annotated[str | None, _filter("--ran-step", "That ran the step so named...")] = None,
    ran_build: Annotated[str | None, _filter("--ran-build", "...under this build,")] = None,
    ran_since: Annotated[str | None, _filter("--ran-since", "...at or after,", "TIME")] = None,
    ran_until: Annotated[str | None, _filter("--ran-until", "...and before.", "TIME")] = None,
) -> Selecting:
    return {
        "ids": None if ids is None else read_ids(ids),
        "error": error,
        "ran_step": ran_step,
        "ran_build": ran_build,
        "ran_since": _time(ran_since, "--ran-since"),
        "ran_until": _time(ran_until, "--ran-until"),
    }


def read_ids(path: str) -> list[UUID]:
    """The id that starts each line. Blank lines, `#` comments and a heading are passed over."""
    source = "standard input" if path == "-" else path
    data = sys.stdin.buffer.read() if path == "-" else Path(path).expanduser().read_bytes()
    try:
        lines = data.decode("utf-8-sig").splitlines()
    except UnicodeDecodeError:
        raise InvalidArgument(f"{source} is not UTF-8 text; save it as UTF-8") from None
    ids: list[UUID] = []
    for number, line in enumerate(lines, 1):
        first, *rest = re.findall(r"""[^\s,;|"']+""", line) or ["#"]
        is_heading = not ids and _HEADING.match(" ".join([first, *rest]))
        if first.startswith("#") or (is_heading and not any(map(_PREFIX.fullmatch, rest))):
            continue
        try:
            ids.append(_id_of(first, rest))
        except (InvalidArgument, WorkflowNotFound, AmbiguousId) as error:
            raise InvalidArgument(f"line {number} of {source}: {error}") from None
    return ids


def _id_of(first: str, rest: list[str]) -> UUID:
    if not _PREFIX.fullmatch(first):
        raise InvalidArgument(
            f"{first!r:.80} is not a workflow id; start each line with an id, "
            "or with at least its first 8 characters"
        )
    whole = _ID.fullmatch(first)
    if any((_ID if whole else _PREFIX).fullmatch(word) for word in rest):
        raise InvalidArgument("it has more than one id; put one on each line")
    return UUID(first) if whole else resolve_id(first)

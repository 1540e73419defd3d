"""The options that choose runs, shared by the listing and the bulk commands."""

import inspect
from collections.abc import Callable
from functools import wraps
from typing import Annotated, Any, TypeVar

import typer

from sagafold.api.filters import Filters
from sagafold.api.parsing import parse_tags, parse_time
from sagafold.api.selection import Selecting
from sagafold.cli.id_file import read_ids
from sagafold.cli.options import resolve_id

T = TypeVar("T")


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
        added = [
            p.replace(kind=p.KEYWORD_ONLY) for group in options.values() for p in group.values()
        ]
        vars(gathered)["__signature__"] = inspect.Signature([*own, *added])
        return gathered

    return decorate


def _filter(name: str, text: str, metavar: str | None = None) -> Any:
    return typer.Option(name, help=text, metavar=metavar, rich_help_panel="Filters")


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
    tag: Annotated[
        list[str] | None, _filter("--tag", "With this tag, or all of several.", "NAME=VALUE")
    ] = None,
    blocked: Annotated[bool, _filter("--blocked", "With a blocked undo.")] = False,
    left_standing: Annotated[
        bool, _filter("--left-standing", "With effects that a rewind left standing.")
    ] = False,
    unresolved: Annotated[bool, _filter("--unresolved", "With an unresolved effect.")] = False,
    open_effects: Annotated[bool, _filter("--open-effects", "With any open effect.")] = False,
    needs_attention: Annotated[
        bool, _filter("--needs-attention", "That will not get right by themselves.")
    ] = False,
    attention_reason: Annotated[
        str | None, _filter("--attention-reason", "That need attention for this reason.", "REASON")
    ] = None,
) -> Filters:
    return {
        "status": [one.strip() for text in status for one in text.split(",")] if status else None,
        "name": name,
        "version": version,
        "since": parse_time(since, "--since"),
        "until": parse_time(until, "--until"),
        "step": step,
        "parent": None if parent is None else resolve_id(parent),
        "tags": parse_tags(tag),
        "attention_reason": attention_reason,
        "blocked": blocked or None,
        "left_standing": left_standing or None,
        "unresolved": unresolved or None,
        "open_effects": open_effects or None,
        "needs_attention": needs_attention or None,
    }


def history_filters(
    ids: Annotated[
        str | None, _filter("--ids", "Those in a file or a CSV; - is standard input.", "FILE")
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
        "ran_since": parse_time(ran_since, "--ran-since"),
        "ran_until": parse_time(ran_until, "--ran-until"),
    }

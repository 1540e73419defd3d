"""Arguments and options that several commands share, and how their text is read."""

import os
import re
import sys
from datetime import timedelta
from pathlib import Path
from typing import Annotated, Any
from uuid import UUID

import typer

from sagafold.api.arguments import workflow_id_for
from sagafold.api.parsing import load_json
from sagafold.cli.invocation import open_engine
from sagafold.domain.errors import InvalidArgument, WorkflowNotFound

Id = Annotated[
    str, typer.Argument(metavar="ID", help="A workflow's id, a unique prefix, or key:KEY.")
]
StepArgument = Annotated[
    str | None,
    typer.Argument(metavar="STEP", help='A step\'s name, its number from 0, or "start".'),
]
Actor = Annotated[str | None, typer.Option("--actor", help="Who asks, for the audit trail.")]
Reason = Annotated[str | None, typer.Option("--reason", help="Why, for the audit trail.")]
IdempotencyKey = Annotated[
    str | None,
    typer.Option("--idempotency-key", help="Repeated with the same key, it does nothing more."),
]
Position = Annotated[
    int | None,
    typer.Option("--position", help="In place of STEP: a completion's position in the timeline."),
]

_SECONDS = {"s": 1, "m": 60, "h": 3600, "d": 86400, "w": 604800}


def resolve_id(text: str) -> UUID:
    """An id, a unique prefix of one, or `key:` and the idempotency key of a dispatch."""
    if not text.startswith("key:"):
        return open_engine().find_workflow(text)
    key = text.removeprefix("key:")
    try:
        return open_engine().find_workflow(str(workflow_id_for(key)))
    except WorkflowNotFound:
        raise WorkflowNotFound(f"no workflow was dispatched with the key {key!r:.80}") from None


def parse_duration(text: str, what: str) -> timedelta:
    """Seconds, or a number with a unit: 90, 1.5s, 10m, 2h, 30d, 4w."""
    if match := re.fullmatch(r"([0-9]{1,8}(?:\.[0-9]+)?) ?([smhdw]?)", text.strip()):
        return timedelta(seconds=float(match[1]) * _SECONDS[match[2] or "s"])
    raise InvalidArgument(f"{what} takes a duration such as 90s, 10m, 2h or 30d, not {text!r:.80}")


def parse_json(text: str | None, what: str) -> Any:
    """JSON text, `@path` for a file, or `-` for standard input. None stays None."""
    if text is None:
        return None
    source: str | bytes = text
    if text == "-":
        source = sys.stdin.buffer.read() if sys.stdin else b""
    elif text.startswith("@"):
        source = Path(os.path.expanduser(text[1:])).read_bytes()
    try:
        return load_json(source, what)
    except InvalidArgument as error:
        meant_a_file = source is text and os.path.isfile(text)
        hint = f"; to read that file, write @{text}" if meant_a_file else ""
        raise InvalidArgument(f"{error}{hint}") from None


def parse_object(text: str | None, what: str) -> dict[str, Any] | None:
    """As `parse_json`, for what must be a JSON object."""
    value = parse_json(text, what)
    if text is not None and not isinstance(value, dict):
        raise InvalidArgument(f'{what} must be a JSON object, such as {{"order_id": 7}}')
    return value  # type: ignore[no-any-return]

"""Who did what to which workflow, read from the log and from tombstones."""

import heapq
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from uuid import UUID

import msgspec

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.event_base import EarlierEventsPruned
from sagafold.domain.fold.evolve import RUN_EVENTS
from sagafold.domain.moments import to_datetime
from sagafold.domain.state import decode_state, unpack
from sagafold.infrastructure.listing import RunListing
from sagafold.infrastructure.store import Store
from sagafold.infrastructure.streams import events_with_topics

_COMMANDS = {
    "workflow_started": "fork",
    "workflow_cancelled": "cancel",
    "workflow_stopped": "stop",
    "workflow_retried": "retry",
    "workflow_paused": "pause",
    "workflow_resumed": "resume",
    "workflow_rewound": "rewind",
    "workflow_imported": "import",
    "workflow_pruned": "prune",
    "rounds_pruned": "prune",
    "ticks_pruned": "prune",
    "signal_received": "signal",
    "compensation_retried": "retry_compensation",
    "compensation_skipped": "skip_compensation",
    "effect_resolved": "resolve",
    "resolved_in_child": "resolve",
    "signal_dismissed": "resolve",
    "workflow_held": "hold",
    "workflow_released": "release",
    "schedule_paused": "pause_schedule",
    "schedule_resumed": "resume_schedule",
    "schedule_triggered": "trigger_schedule",
    "schedule_backfilled": "backfill_schedule",
    "schedule_removed": "remove_schedule",
}
_SIGNATURE = ("actor", "user", "reason", "batch", "key")
_NOT_ARGUMENTS = {"originator_id", "originator_version", "at", "hash", "mark", *_SIGNATURE}
_FORK_ARGUMENTS = ("forked_from", "step", "patch", "upgraded")
_USERS_DATA = ("patch", "payload", "result", "state", "error")
"""The error of a refused signal can quote its payload, or name an actor."""


@dataclass(frozen=True)
class Intervention:
    at: datetime
    command: str
    workflow_id: UUID | None
    """None for a hold, a batch or a schedule."""
    workflow: str | None
    position: int
    actor: str | None
    """Whom the caller named."""
    user: str | None
    """The operating system's user who gave it."""
    reason: str | None
    batch: str | None
    idempotency_key: str | None
    arguments: dict[str, Any]


class Record(msgspec.Struct, omit_defaults=True):
    """An intervention as a tombstone keeps it. Its fields are part of the stored format."""

    at: int
    position: int
    command: str
    actor: str | None = None
    user: str | None = None
    reason: str | None = None
    batch: str | None = None
    key: str | None = None
    arguments: dict[str, Any] = {}


def commands() -> set[str]:
    return {_COMMANDS.get(kind.NAME, kind.NAME) for kind in _kinds()} | {"erase"}


def _kinds() -> list[type[ev.Commanded]]:
    return [kind for kind in ev.TOPICS.values() if issubclass(kind, ev.Commanded)]


def records_of(event: ev.Event) -> Iterator[Record]:
    """None for most events, one for a command, and for a tombstone also those that it keeps."""
    if not isinstance(event, ev.Commanded):
        return
    signature = {name: getattr(event, name) for name in _SIGNATURE}
    command = _COMMANDS.get(event.NAME, event.NAME)
    names: Iterable[str] = (name for name in event.DEFAULTS if name not in _NOT_ARGUMENTS)
    if isinstance(event, ev.WorkflowPruned):
        yield from msgspec.json.decode(event.interventions or "[]", type=list[Record])
        command, names = "erase" if event.erased else command, ()
    elif isinstance(event, EarlierEventsPruned):
        yield from msgspec.json.decode(event.interventions or "[]", type=list[Record])
        names = [name for name in names if name not in ("stand_in", "interventions")]
    elif isinstance(event, ev.WorkflowStarted):
        if event.forked_from is None:
            return
        names = _FORK_ARGUMENTS
    elif isinstance(event, ev.WorkflowStopped) and not any(signature.values()):
        return
    arguments = _arguments(event, names)
    yield Record(event.at, event.originator_version, command, **signature, arguments=arguments)


def _arguments(event: ev.Event, names: Iterable[str]) -> dict[str, Any]:
    arguments = {name: value for name in names if (value := getattr(event, name)) not in (None, "")}
    if arguments.pop("definition", None):
        arguments["upgraded"] = True
    if arguments.get("step") == -1:
        arguments["step"] = "start"
    if "patch" in arguments:
        arguments["patch"] = decode_state(unpack(arguments["patch"]))
    if "payload" in arguments:
        arguments["payload"] = values.decode(arguments["payload"].encode())
    return arguments


def for_tombstone(records: list[Record], *, erased: bool) -> str:
    """Without state or payloads and, for an erasure, without actors, reasons and keys."""
    for record in records:
        record.arguments = {k: v for k, v in record.arguments.items() if k not in _USERS_DATA}
        if erased:
            record.actor = record.reason = record.key = None
    return msgspec.json.encode(records).decode() if records else ""


def search(
    store: Store, stream: str | None, wanted: Callable[[Record], bool], limit: int | None
) -> list[Intervention]:
    """In order of time, and then of the log. Only the latest `limit` are held in memory."""
    with store.reading():
        matches = (
            (str(event.originator_id), type(event) in RUN_EVENTS, record)
            for event in events_with_topics(store, [kind.TOPIC for kind in _kinds()], stream)
            for record in records_of(event)
            if wanted(record)
        )
        timed = ((match[2].at, number, match) for number, match in enumerate(matches))
        found = [entry[2] for entry in sorted(heapq.nlargest(limit, timed) if limit else timed)]
        rows = RunListing(store).rows({run_id for run_id, _, _ in found}, ("id", "name"))
    names = {row[0]: row[1] for row in rows}
    return [
        Intervention(
            to_datetime(record.at),
            record.command,
            UUID(run_id) if is_run else None,
            names.get(run_id, record.arguments.get("workflow")),
            record.position,
            record.actor,
            record.user,
            record.reason,
            record.batch,
            record.key,
            record.arguments,
        )
        for run_id, is_run, record in found
    ]

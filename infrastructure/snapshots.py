"""Snapshots of long runs: disposable caches, which any other version of the fold ignores."""

import zlib
from functools import cache
from typing import Any, get_args, get_type_hints
from uuid import UUID

import msgspec
from msgspec.structs import replace

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.run import Run
from sagafold.infrastructure import packed
from sagafold.infrastructure.journal import Journal

FEWEST_EVENTS = 1000
_FOLD_RULES = 4  # Raise it when the fold changes but the fields of a run do not.
_LARGE = (
    ("ledger", "effects"),
    ("ledger", "pending"),
    ("history", "marks"),
    ("progress", "calls"),
)
"""The collections that grow with a run and are slow to decode, each after its part of the run."""
_Snapshot = tuple[str, bytes, list[packed.Older | None]]


def _shapes(kind: Any, found: dict[str, tuple[str, ...]]) -> dict[str, tuple[str, ...]]:
    """The fields of every struct that a `kind` can hold."""
    if isinstance(kind, type) and issubclass(kind, msgspec.Struct):
        if kind.__name__ not in found:
            found[kind.__name__] = kind.__struct_fields__
            for hint in get_type_hints(kind).values():
                _shapes(hint, found)
    else:
        for inner in get_args(kind):
            _shapes(inner, found)
    return found


@cache
def _version() -> bytes:
    return b"%08x" % zlib.crc32(repr((_FOLD_RULES, _shapes(Run, {}))).encode())


def is_due(saga: WorkflowAggregate, resting: bool) -> bool:
    """The gap grows with the run, so all its snapshots together cost linear time."""
    run, version = saga.run, saga.run.version
    if run.round > 1:
        began = run.history.marks[0].version
        if began - saga.snapshot_version >= _gap_between_rounds(run):
            return True
        version -= began
    gap = max(FEWEST_EVENTS, version // 32) if resting else max(5 * FEWEST_EVENTS, version // 4)
    return run.version - saga.snapshot_version >= gap


def _gap_between_rounds(run: Run) -> int:
    """Loading folds about this many events of earlier rounds. A heavier snapshot is rarer."""
    unread = sum(map(len, run.inbox.unread.values()))
    return 16 + unread // 4 + len(run.ledger.open) + len(run.earlier_commands) // 4096


def take(saga: WorkflowAggregate, journal: Journal) -> bytes:
    run, olders = saga.run, []
    saga.snapshot_version = run.version
    for part, name in _LARGE:
        owner, older = getattr(run, part), None
        if (entries := getattr(owner, name, None)) is not None:
            older, latest = packed.split(entries)
            run = replace(run, **{part: replace(owner, **{name: latest})})
        olders.append(older)
    body = msgspec.msgpack.encode((saga.hash, packed.pack(run), olders))
    return journal.wrap(_heading(body) + body)


def _heading(body: bytes) -> bytes:
    """With the checksum, damage to what stays packed shows at once, while the events can help."""
    return b"%b%08x" % (_version(), zlib.crc32(body))


def restore(workflow_id: UUID, stored: bytes, journal: Journal) -> WorkflowAggregate | None:
    try:
        plain = journal.unwrap(stored)
        body = plain[len(_heading(b"")) :]
        if not plain.startswith(_heading(body)):
            return None
        last_hash, latest, olders = msgspec.msgpack.decode(body, type=_Snapshot)
        run = packed.unpack(latest, Run)
        for (part, name), older in zip(_LARGE, olders, strict=True):
            if older:
                owner = getattr(run, part)
                kind = get_type_hints(type(owner))[name]
                setattr(owner, name, packed.join(older, getattr(owner, name), kind))
    except Exception:
        return None  # The events still hold everything.
    return WorkflowAggregate.blank(workflow_id, run, last_hash)

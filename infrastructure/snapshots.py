"""Snapshots of long runs: disposable caches, which any other version of the fold ignores."""

import zlib
from functools import cache
from typing import Any, get_args, get_type_hints
from uuid import UUID

import msgspec

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.run import Run
from sagafold.infrastructure.journal import Journal

FEWEST_EVENTS = 1000
_FOLD_RULES = 4  # Raise it when the fold changes but the fields of a run do not.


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
    saga.snapshot_version = saga.run.version
    return journal.wrap(
        _version() + zlib.compress(msgspec.msgpack.encode((saga.hash, saga.run)), 1)
    )


@cache
def _decoder() -> "msgspec.msgpack.Decoder[tuple[str, Run]]":
    return msgspec.msgpack.Decoder(tuple[str, Run])


def restore(workflow_id: UUID, stored: bytes, journal: Journal) -> WorkflowAggregate | None:
    try:
        packed = journal.unwrap(stored)
        if not packed.startswith(_version()):
            return None
        last_hash, run = _decoder().decode(zlib.decompress(packed[len(_version()) :]))
    except Exception:
        return None  # The events still hold everything.
    return WorkflowAggregate.blank(workflow_id, run, last_hash)

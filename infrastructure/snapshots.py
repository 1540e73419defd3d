"""Snapshots of long runs: disposable caches, which any other version of the fold ignores."""

import zlib
from functools import cache
from uuid import UUID

import msgspec

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.fold.history import History, Mark
from sagafold.domain.fold.ledger import Entry, Ledger
from sagafold.domain.fold.run import Execution, Run, Signal, Visit
from sagafold.infrastructure.journal import Journal

FEWEST_EVENTS = 1000
_FOLD_RULES = 1  # Raise it when the fold changes but the fields of a run do not.
_SHAPES = [
    s.__struct_fields__ for s in (Run, Execution, Visit, Signal, Entry, Ledger, Mark, History)
]
_VERSION = b"%08x" % zlib.crc32(repr((_FOLD_RULES, _SHAPES)).encode())


def is_due(saga: WorkflowAggregate, resting: bool) -> bool:
    """The gap grows with the run, so all its snapshots together cost linear time."""
    version = saga.run.version
    gap = max(FEWEST_EVENTS, version // 32) if resting else max(5 * FEWEST_EVENTS, version // 4)
    return version - saga.snapshot_version >= gap


def take(saga: WorkflowAggregate, journal: Journal) -> bytes:
    saga.snapshot_version = saga.run.version
    return journal.wrap(_VERSION + zlib.compress(msgspec.msgpack.encode((saga.hash, saga.run)), 1))


@cache
def _decoder() -> "msgspec.msgpack.Decoder[tuple[str, Run]]":
    return msgspec.msgpack.Decoder(tuple[str, Run])


def restore(workflow_id: UUID, stored: bytes, journal: Journal) -> WorkflowAggregate | None:
    try:
        packed = journal.unwrap(stored)
        if not packed.startswith(_VERSION):
            return None
        last_hash, run = _decoder().decode(zlib.decompress(packed[len(_VERSION) :]))
    except Exception:
        return None  # The events still hold everything.
    # An execution that is both open and remembered is one object.
    run.remembered.update({n: e for n, e in run.executions.items() if n in run.remembered})
    return WorkflowAggregate.blank(workflow_id, run, last_hash)

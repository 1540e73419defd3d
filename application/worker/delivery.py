"""Moving what waits in the inbox into the log. Workers do, and so does whoever reads the run.

An entry is deleted only after its events have committed, and moving it again does nothing. So any
number of movers may work at once, and any of them may die.
"""

import logging
from collections.abc import Callable, Collection
from contextlib import suppress
from dataclasses import dataclass, field
from functools import partial
from typing import TypeVar
from uuid import UUID

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.deferred import receive
from sagafold.domain.dispatch_keys import require_same_dispatch
from sagafold.domain.errors import (
    SagafoldError,
    StoreError,
    StoreUnavailable,
    WorkflowNotFound,
    describe,
)
from sagafold.infrastructure.inbox import RUNS_AT_ONCE, Entry, Sent, Start
from sagafold.infrastructure.journal import PLAIN
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.transaction import Transaction

T = TypeVar("T")


def start_of(saga: WorkflowAggregate) -> Start:
    """A run that has yet to be stored, as the inbox holds it. The saga cannot be stored after."""
    events = saga.collect_events()
    stored = [PLAIN.seal(event, saga.run.id, "") for event in events]
    first = events[0]
    return Start(
        first.at,
        saga.run.plan.name,
        {"actor": getattr(first, "actor", None), "key": saga.run.origin.dispatch_key},
        [(version, topic, state.decode()) for version, topic, state in stored],
    )


def begun(run_id: str, start: Start) -> WorkflowAggregate:
    """The reverse of `start_of`."""
    stream = UUID(run_id)
    events = (
        PLAIN.open(stream, version, topic, text.encode()) for version, topic, text in start.events
    )
    return WorkflowAggregate.of_new(stream, events)


def deliver_some(runs: Runs) -> bool:
    """Move the oldest entries that are due. True if there may be more."""
    entries = runs.inbox.due()
    _move(runs, entries)
    return len({entry.run_id for entry in entries}) >= RUNS_AT_ONCE


def deliver_all(runs: Runs) -> None:
    """Before a read of many runs. A reader that may not write sees them once a worker has."""
    with suppress(StoreError):
        while deliver_some(runs):
            pass


def deliver_to(runs: Runs, run_ids: Collection[str]) -> bool:
    """True if anything was waiting for them."""
    entries = runs.inbox.waiting_for(run_ids)
    _move(runs, entries)
    return bool(entries)


def load(runs: Runs, run_id: str) -> WorkflowAggregate:
    """`Runs.get`, with all that callers have committed for the run."""
    saga = runs.find(run_id)
    if run_id not in runs.store.last_read.with_entries:
        return saga or runs.get(run_id)
    try:
        deliver_to(runs, [run_id])
    except StoreError:
        if saga is None:
            raise
    return runs.get(run_id)


def take(runs: Runs, run_id: str) -> WorkflowAggregate:
    """`load`, for one who will then put the run in the cache."""
    saga = runs.take_many([run_id]).get(run_id)
    is_current = run_id not in runs.store.last_read.with_entries
    return saga if saga and is_current else load(runs, run_id)


class _InboxFirst(Exception):
    pass


def change(runs: Runs, run_id: str, decide: Callable[[WorkflowAggregate, Transaction], T]) -> T:
    """`Runs.change`, after all that callers have committed for the run."""
    last_read = runs.store.last_read

    def unless_behind(saga: WorkflowAggregate, transaction: Transaction) -> T:
        if run_id in last_read.with_entries:
            raise _InboxFirst
        return decide(saga, transaction)

    try:
        return runs.change(run_id, unless_behind)
    except (_InboxFirst, WorkflowNotFound):
        if run_id not in last_read.with_entries:
            raise
    deliver_to(runs, [run_id])
    return runs.change(run_id, decide)


@dataclass
class _Sorted:
    moved: list[int] = field(default_factory=list)
    early: list[int] = field(default_factory=list)
    stuck: list[tuple[Entry, str]] = field(default_factory=list)


def _move(runs: Runs, entries: list[Entry]) -> None:
    if not entries:
        return
    try:
        outcome = runs.decide(partial(_decide, entries))
    except StoreUnavailable:
        raise
    except StoreError as error:
        # One damaged run must not hold up the others.
        run_ids = dict.fromkeys(entry.run_id for entry in entries)
        if len(run_ids) > 1:
            for run_id in run_ids:
                _move(runs, [entry for entry in entries if entry.run_id == run_id])
            return
        outcome = _Sorted(stuck=[(entry, describe(error)) for entry in entries])
    if outcome.moved:
        runs.inbox.remove(outcome.moved)
    if outcome.early:
        runs.inbox.keep_for_later(outcome.early)
    for entry, problem in outcome.stuck:
        if runs.inbox.give_up(entry.number, problem):
            what = f"entry {entry.number} of the inbox needs attention: {problem!r}"
            log(logging.ERROR, f"{what}. See `sagafold unclaimed`.", entry.run_id)


def _decide(entries: list[Entry], transaction: Transaction) -> _Sorted:
    outcome = _Sorted()
    transaction.load_many(dict.fromkeys(entry.run_id for entry in entries))
    # A signal may be older than its run.
    for entry in sorted(entries, key=lambda entry: isinstance(entry.item, Sent)):
        item, saga = entry.item, transaction.sagas.get(entry.run_id)
        try:
            if item is None:
                raise StoreError(entry.problem)
            if isinstance(item, Start):
                _start(transaction, saga, begun(entry.run_id, item))
            elif saga:
                sent = item.by, item.name, item.payload, item.at, item.token, item.approval
                receive(saga, transaction, *sent)
            else:
                outcome.early.append(entry.number)
                continue
        except StoreUnavailable:
            raise
        except SagafoldError as error:
            outcome.stuck.append((entry, str(error)))
        else:
            outcome.moved.append(entry.number)
    return outcome


def _start(
    transaction: Transaction, stored: WorkflowAggregate | None, new: WorkflowAggregate
) -> None:
    if stored:
        require_same_dispatch(stored.run, new.run)
    else:
        transaction.add(new)

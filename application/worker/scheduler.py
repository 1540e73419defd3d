"""Deciding for each run that is ready, and committing those decisions together."""

from collections.abc import Callable
from functools import partial
from typing import Any

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.errors import StoreUnavailable
from sagafold.infrastructure.precedence import Precedence
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.read_ahead import NOTHING, ReadAhead, read_watched
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.writes import Conflict
from sagafold.worker import executions
from sagafold.worker.admission import Admission
from sagafold.worker.commits import Commits, Decision
from sagafold.worker.drafts import Draft
from sagafold.worker.follow_up import FollowUp
from sagafold.worker.held import HeldRun
from sagafold.worker.held_runs import HeldRuns
from sagafold.worker.launches import Launches


class Scheduler:
    """Only a turn may call it."""

    def __init__(
        self,
        runs: Runs,
        queue: Queue,
        worker_id: str,
        admission: Admission,
        held_runs: HeldRuns,
        follow_up: FollowUp,
        launches: Callable[[HeldRun], Launches],
    ) -> None:
        self._runs, self._queue, self._worker_id = runs, queue, worker_id
        self._admission, self._shares, self._launches = admission, admission.shares, launches
        self._held_runs, self._follow_up, self._commits = held_runs, follow_up, Commits(runs)

    def begin(self, saga: WorkflowAggregate, read_holds: Callable[[], None]) -> bool:
        """Commit a new run together with the start of its first step. True if a turn must
        follow. Holds are rare, so they are read only once the store has said that it has some."""
        if self._admission.knows_of_holds:
            read_holds()
            return self._begin(saga, assumes_no_holds=False)
        first: list[Any] = list(saga.pending_events)
        try:
            return self._begin(saga, assumes_no_holds=True)
        except Conflict:
            read_holds()
            return self._begin(WorkflowAggregate.of_new(saga.id, first), assumes_no_holds=False)

    def _begin(self, saga: WorkflowAggregate, *, assumes_no_holds: bool) -> bool:
        held_runs, held = self._held_runs, HeldRun(saga.run.id, True, saga)
        try:
            decision = self._conclude(self._draft(held))
            decision.unit.writes[0].assumes_no_holds = assumes_no_holds
            self._runs.commit(decision.transaction, decision.unit)
        except BaseException:
            held_runs.take_back(held, list(held.jobs.values()))
            held.close_body()
            raise
        held_runs.by_id[held.id] = held
        self._follow_up.apply(decision)
        return held.id not in held_runs.by_id or bool(held_runs.waiting_for_room or held_runs.ready)

    def move_runs(self) -> None:
        held_runs = self._held_runs
        held_runs.collect()
        ready, held_runs.has_freed_slots = held_runs.ready, False
        runs = list((held_runs.waiting_for_room | ready).values())
        if len(runs) > 1:
            runs.sort(key=_order_for_slots)
        loaded = (held.saga.run for held in ready.values() if held.saga and held.owned)
        asking: list[Draft] = []
        ahead = read_watched(self._runs.store, loaded)
        free = self._admission.has_slot
        decide = partial(self._decide_in_batch, ahead=ahead, asking=asking)
        try:
            for held in runs:
                may_move = held.id in ready or any(map(free, held.lacked_room))
                if may_move and not held.contested:
                    self._guarded(held, decide)
            while asking:
                self._fetch_shares(asking)
        finally:
            for draft in asking:
                self._discard(draft)
        if self._shares.are_held:
            self._shares.settle(sync=not self._commits.has_writes)
        self.flush()
        for held in runs:
            if held.contested and held.id in held_runs.by_id:
                self._guarded(held, self._decide_contested)
        self._finish_with_shares()

    def flush(self) -> None:
        """Commit what has been decided, and act on that."""
        for decision, refusal in self._commits.send():
            if refusal is None:
                if decision.unit.writes:
                    self._shares.note_sync()
                self._follow_up.committed(decision)
            else:
                self._follow_up.refused(decision, refusal)

    def _guarded(self, held: HeldRun, work: Callable[[HeldRun], None]) -> None:
        try:
            work(held)
        except StoreUnavailable:
            raise
        except Exception as error:
            self._follow_up.set_aside(held, error)

    def _decide_in_batch(self, held: HeldRun, ahead: ReadAhead, asking: list[Draft]) -> None:
        held.saga = held.saga or self._runs.take(held.id)
        self._ask_or_commit(self._draft(held, ahead), asking)

    def _ask_or_commit(self, draft: Draft, asking: list[Draft]) -> None:
        if draft.must_ask:
            draft.reserve(self._admission)
            asking.append(draft)
            return
        held, decision = draft.held, self._conclude(draft)
        if not self._follow_up.ahead_of_commit(decision):
            if held.postponed:
                decision.unit = held.postponed.ahead_of(decision.unit)
            self._commits.add(decision)

    def _decide_contested(self, held: HeldRun) -> None:
        """After a conflict, decide again alone, and ahead of those who come later."""
        precedence = held.precedence = held.precedence or Precedence()
        precedence.conflicts += 1
        decision = None
        try:
            with self._runs.contending(held.id, precedence) as saga:
                held.saga, held.details = saga, None
                held.owned = self._queue.owner(held.id) == self._worker_id
                decision = self._conclude(self._draft(held))
                saves = decision.unit.attached
                if not (saves and saves.through_host):
                    self._runs.store.write([decision.unit])
            if saves and saves.through_host:
                self._runs.store.write([decision.unit])
        except Exception as error:
            if decision is None:
                raise
            if isinstance(error, StoreUnavailable):
                self._commits.add(decision)  # It may have landed, which sending it again tells.
                raise
            self._follow_up.refused(decision, error)
        else:
            self._follow_up.committed(decision)

    # One run's draft

    def _draft(self, held: HeldRun, ahead: ReadAhead = NOTHING) -> Draft:
        saga, transaction = held.saga, self._runs.begin()
        assert saga
        draft = Draft(held, saga, transaction, self._launches(held))
        transaction.add(saga)
        transaction.read_ahead = ahead
        # The time has been read first, so no result that came in time can time out.
        self._held_runs.withdraw_unstarted(held, transaction.now)
        self._held_runs.collect()
        try:
            draft.begin()
        except BaseException:
            self._discard(draft)
            raise
        return draft

    def _conclude(self, draft: Draft) -> Decision:
        try:
            decision = draft.conclude(self._admission, self._runs.clock)
        except BaseException:
            self._discard(draft)
            raise
        self._held_runs.ready.pop(draft.held.id, None)
        draft.held.contested = False
        return decision

    def _discard(self, draft: Draft) -> None:
        draft.unreserve(self._admission)
        self._held_runs.take_back(draft.held, draft.launches.jobs)

    # Shares of limits

    def _fetch_shares(self, asking: list[Draft]) -> None:
        """One exchange with the store for them all. Those that then want more stay in `asking`."""
        self._shares.request([request for draft in asking for request in draft.requests()])
        for _ in range(len(asking)):
            draft = asking.pop(0)
            self._guarded(draft.held, partial(self._go_on, draft=draft, asking=asking))

    def _go_on(self, held: HeldRun, draft: Draft, asking: list[Draft]) -> None:
        try:
            draft.go_on(self._admission)
        except BaseException:
            self._discard(draft)
            raise
        self._ask_or_commit(draft, asking)

    def _finish_with_shares(self) -> None:
        shares, rested = self._shares, self._follow_up.just_rested
        shares.settle(sync=True)
        if rested:  # What was offered to them before they were let go has woken nobody.
            shares.offered(set().union(*rested.values()), rested)
            rested.clear()
        self._held_runs.queue_changes += shares.wakes
        shares.wakes = 0


def _order_for_slots(held: HeldRun) -> tuple[bool, int, int]:
    """Runs with nothing in flight go first, so a large group cannot take every slot."""
    in_flight = len(held.jobs) - len(held.messages)
    if held.saga is None:
        return False, 0, in_flight
    return executions.is_in_group(held.saga.run), -held.saga.run.origin.priority, in_flight

"""Acting on a decision, once the store has taken or refused it."""

import logging
from collections.abc import Callable

from sagafold.domain.moments import SECOND
from sagafold.domain.steps.reports import Report
from sagafold.infrastructure.logs import log
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.runs import Runs
from sagafold.infrastructure.writes import Conflict, HostConflict, HostRefusal
from sagafold.worker import executions
from sagafold.worker.commits import Decision
from sagafold.worker.held import Checkpoint, HeldRun
from sagafold.worker.held_runs import HeldRuns
from sagafold.worker.job import Job
from sagafold.worker.postponed import Postponed, may_wait

_SET_ASIDE = 60 * SECOND
_SLOW_COMMIT = SECOND // 4
_MOST_SLOW_STARTS = 3


class FollowUp:
    def __init__(
        self,
        runs: Runs,
        queue: Queue,
        worker_id: str,
        held_runs: HeldRuns,
        start: Callable[[list[Job]], None],
        on_fault: Callable[[str, Exception], None],
    ) -> None:
        self._runs, self._queue, self._worker_id = runs, queue, worker_id
        self._held_runs, self._start, self._on_fault = held_runs, start, on_fault
        self.just_rested: dict[str, set[str]] = {}
        """The runs that have been let go to wait for limits, each with its buckets."""

    def committed(self, decision: Decision) -> None:
        postponed, decision.held.postponed = decision.held.postponed, None
        self.apply(decision)
        for earlier in postponed.transactions if postponed else ():
            self._runs.announce(earlier)
        self._runs.announce(decision.transaction)
        if not decision.kept:
            self._runs.cache.put(decision.transaction.sagas[decision.held.id])

    def refused(self, decision: Decision, refusal: Exception) -> None:
        held = self._held_runs.make_ready(decision.held.id)
        if isinstance(refusal, HostConflict):
            job, report = held.messages[decision.read - 1]
            assert isinstance(report, Report)
            job.refuse_saves(report)
            if isinstance(refusal, HostRefusal):
                report.error, report.cause = str(refusal), "error"
        self._held_runs.take_back(held, decision.launched)
        if not isinstance(refusal, Conflict):
            self.set_aside(held, refusal)
        elif not isinstance(refusal, HostConflict):
            held.contested = True

    def set_aside(self, held: HeldRun, error: Exception) -> None:
        """A run that cannot be read or written must not stop the others, or be tried in a loop."""
        log(logging.ERROR, f"cannot move workflow {held.id}: {error!r}", held.id, None, error)
        self._queue.set_aside(self._worker_id, held.id, self._runs.clock.micros() + _SET_ASIDE)
        self._held_runs.drop(held, error)
        self._on_fault(held.id, error)

    def ahead_of_commit(self, decision: Decision) -> bool:
        """Act on the decision at once, if it goes from one pure step to another."""
        held, launched, now = decision.held, decision.launched, decision.transaction.now
        if not (launched and launched[0].call.pure and self._runs.clock.runs_by_itself):
            return False
        if len(held.messages) != 1:
            return False
        ended, report = held.messages[0]
        if list(held.jobs.values()) != [ended, launched[0]]:
            return False
        if not (isinstance(report, Report) and may_wait(ended, report, launched[0], decision.unit)):
            return False
        if held.postponed is None:
            held.postponed = Postponed.begin((ended, report), decision.unit.writes[0], now)
        elif now < held.postponed.commit_at:
            held.postponed.add(decision.unit.writes[0])
        else:
            return False
        held.postponed.transactions.append(decision.transaction)
        held.wake_at = min(held.postponed.commit_at, held.wake_at or held.postponed.commit_at)
        self.apply(decision)
        return True

    def apply(self, decision: Decision) -> None:
        """Clear what it has recorded, keep the run or let it go, and start its new jobs."""
        held_runs, held, saga = self._held_runs, decision.held, decision.held.saga
        assert saga
        held.precedence, held.lacked_room = None, decision.lacked_room
        for job, message in held.messages[: decision.read]:
            if isinstance(message, Checkpoint):
                message.recorded.set_result(None)
            else:
                held.jobs.pop(job.started, None)
        del held.messages[: decision.read]
        if len(held.jobs) > len(decision.launched):
            held_runs.tell_jobs(saga.run)
            for job in [job for job in held.jobs.values() if not executions.is_live(saga.run, job)]:
                held_runs.abandon(held, job)
        held_runs.waiting_for_room.pop(held.id, None)
        writes = decision.unit.writes
        if len(writes) > 1 or (not decision.kept and (not writes or writes[0].may_have_queued)):
            held_runs.queue_changes += 1
        if decision.kept:
            if decision.lacked_room:
                held_runs.waiting_for_room[held.id] = held
            if held.wake_at is not None:
                held_runs.next_wake = min(held.wake_at, held_runs.next_wake or held.wake_at)
        else:
            self._let_go(held)
        if held.messages or decision.again:
            held_runs.ready[held.id] = held
        if decision.launched:
            self._start(self._with_time_left(decision))

    def _let_go(self, held: HeldRun) -> None:
        self._held_runs.has_let_go = True
        if held.awaited:
            self.just_rested[held.id], held.awaited = held.awaited, set()
        if held.owned and held.body and held.saga:
            self._held_runs.resting_bodies.put(held.body, held.saga.run)
            held.body = None
        held.owned, held.wake_at = False, None
        held.unload()
        held.close_body()
        if not (held.jobs or held.messages):
            del self._held_runs.by_id[held.id]
            self._held_runs.ready.pop(held.id, None)  # Its commit may have taken long.

    def _with_time_left(self, decision: Decision) -> list[Job]:
        """A timeout counts from the recorded start. Where the store has used up much of it, the
        attempt is started afresh, unless the store is always that slow."""
        held, jobs = decision.held, decision.launched
        waited = self._runs.clock.micros() - decision.transaction.now
        if waited <= _SLOW_COMMIT or held.slow_starts >= _MOST_SLOW_STARTS:
            held.slow_starts = 0
            return jobs
        held.slow_starts += 1
        ready = []
        for job in jobs:
            if job.call.timeout and waited > job.call.timeout * SECOND / 10:
                self._held_runs.withdraw(job, "the store held up its start")
            else:
                ready.append(job)
        self._held_runs.collect()
        return ready

"""The worker's side of the queue: when it looks, which runs it takes, and how many."""

from sagafold.domain.moments import SECOND, earliest
from sagafold.infrastructure.queue import Queue
from sagafold.infrastructure.runs import Runs
from sagafold.projections.rows import Lane
from sagafold.worker.admission import POOLS, Admission, Pool
from sagafold.worker.callers import Callers
from sagafold.worker.delivery import deliver_some
from sagafold.worker.held_runs import HeldRuns
from sagafold.worker.lease import Lease
from sagafold.worker.registry import Registry
from sagafold.worker.settings import Settings
from sagafold.worker.unserved import Unserved

_BUSY_GAP = SECOND // 20
_MANY_LANES = 32


class Claims:
    def __init__(
        self,
        runs: Runs,
        queue: Queue,
        lease: Lease,
        held_runs: HeldRuns,
        admission: Admission,
        callers: Callers,
        code: Registry,
        settings: Settings,
    ) -> None:
        self._runs = runs
        self._queue, self._lease, self._held_runs = queue, lease, held_runs
        self._admission, self._callers = admission, callers
        self._code, self._settings = code, settings
        self._unserved = Unserved(runs, queue, code, settings)
        self._lanes: dict[Pool, list[str]] = {}
        """Those that it can serve, as last surveyed, and has not yet emptied."""
        self._look = True
        self._heard_news = False
        self._surveyed_at = 0
        self._is_behind = False
        """The inbox held more than one turn moves."""
        self._changes_seen = 0
        self.next_timer: int | None = None
        self.will_reap = False
        """A dead worker holds runs, which this one will take in a moment."""
        self.limits_due: int | None = None

    def look(self) -> None:
        """Have the next turn survey the queue. Any thread may call it."""
        self._look = True

    def hear_news(self) -> None:
        """`look`, though a worker that has no room may put that off. Any thread may call it."""
        self._heard_news = True

    def read_holds(self) -> None:
        """This is for a run that starts without a survey."""
        if self._admission.note_holds(self._queue.holds()):
            self._held_runs.reconsider_all()

    def rest(self) -> None:
        """Nobody wants work now, and whoever next does will ask for a look."""
        self._note_changes()

    def _note_changes(self) -> None:
        self._changes_seen, self._held_runs.has_let_go = self._held_runs.queue_changes, False

    @property
    def _has_changed(self) -> bool:
        """Letting go of a run is also a moment to look for what others have queued. With many
        lanes that costs more than the run did, and is left to the news of their commits."""
        if self._changes_seen != self._held_runs.queue_changes:
            return True
        return self._held_runs.has_let_go and sum(map(len, self._lanes.values())) < _MANY_LANES

    def serves(self, queue: str) -> bool:
        """Whether it takes any run of this queue, and not only those that a caller needs."""
        return self._callers.want_all_work and self._settings.serves(queue)

    @property
    def is_caught_up(self) -> bool:
        """There is room for a new run, and it would jump no queue."""
        return not (self._look or self._heard_news or self._lanes) and self._room("threads") > 0

    @property
    def has_more_to_do(self) -> bool:
        if self._is_behind or self._has_changed:
            return True
        if self._look and self._unserved.is_sweeping:
            return True
        return bool(self._lanes) and any(self._room(pool) > 0 for pool in self._lanes)

    def survey_if_due(self, now: int) -> None:
        timer_due = self.next_timer is not None and self.next_timer <= now
        changed = self._has_changed
        if self._heard_news and self._has_time_for_news():
            self._look = True
        if self._look or ((timer_due or changed or self._is_behind) and self._callers.want_work):
            self._look = False
            self._note_changes()
            self._heard_news, self._surveyed_at = False, self._lease.now()
            self._survey(now)

    def _has_time_for_news(self) -> bool:
        """In a burst of other processes' commits, a round trip for each would slow every step."""
        return self._room("threads") > 0 or self._lease.now() - self._surveyed_at >= _BUSY_GAP

    def _survey(self, now: int) -> None:
        queue, worker = self._queue, self._settings.worker_id
        survey = queue.survey(worker, now)
        if self._callers.want_work:
            # Before timers fire, so that a signal that was committed in time beats its timeout.
            self._is_behind = survey.has_entries and deliver_some(self._runs)
            if survey.has_entries:
                survey = queue.survey(worker, now)
            reap = bool(survey.lapsed) and self._lease.may_reap
            self.will_reap = bool(survey.lapsed) and not reap and self._lease.in_real_time
            fire = survey.next_timer is not None and survey.next_timer <= now
            if reap:
                queue.reap(now)
            if fire:
                queue.fire_timers(now)
            if reap or fire:
                survey = queue.survey(worker, now)
            if survey.limits_due is not None and survey.limits_due <= now:
                self._admission.shares.serve_due(now)
                survey = queue.survey(worker, now)
        if self._admission.note_holds(survey.holds):
            self._held_runs.reconsider_all()
        self.limits_due = survey.limits_due
        self.next_timer = earliest(survey.next_timer, survey.limits_due)
        self._lanes = lanes = self._by_pool(survey.lanes)
        self._held_runs.reconcile(survey.owned)
        in_question = sum(map(len, lanes.values())) < len(survey.lanes) or self._unserved.sweeps
        if in_question and self._callers.want_all_work:
            self._unserved.report(survey, now)
            if self._unserved.is_sweeping:
                self.look()

    def claim(self) -> None:
        for pool in POOLS if self._lanes else ():
            if pool in self._lanes and (room := self._room(pool)) > 0:
                taken = self._take(self._lanes[pool], room)
                if len(taken) < room:
                    del self._lanes[pool]
                self._held_runs.take(taken)

    def _room(self, pool: Pool) -> int:
        return self._admission.free(pool) - self._held_runs.slots_spoken_for

    def _take(self, lanes: list[str], room: int) -> dict[str, int]:
        queue, worker, roots = self._queue, self._settings.worker_id, self._callers.wanted_runs
        taken = queue.claim_under(worker, roots, lanes, room) if roots else {}
        served = self._open_to_all(lanes)
        if served and len(taken) < room:
            taken |= queue.claim(worker, served, room - len(taken))
        return taken

    def _open_to_all(self, lanes: list[str]) -> list[str]:
        """Those of which it takes any run. A worker without `queues=` treats them all alike."""
        if self._settings.queues is None:
            return lanes if self._callers.want_all_work else []
        return [lane for lane in lanes if self.serves(Lane.read(lane).queue)]

    def _by_pool(self, texts: list[str]) -> dict[Pool, list[str]]:
        """The lanes whose work is for this worker. Many differ only in their queue."""
        lanes: dict[Pool, list[str]] = {}
        pools: dict[str, Pool | None] = {}
        for text in texts:
            if self._settings.queues is None or self._admission.serves(Lane.read(text)):
                if (work := Lane.without_queue(text)) not in pools:
                    pools[work] = self._pool_for(Lane.read(text))
                if pool := pools[work]:
                    lanes.setdefault(pool, []).append(text)
        return lanes

    def _pool_for(self, lane: Lane) -> Pool | None:
        """None if the lane's work is not for this worker."""
        if not self._admission.allows(lane):
            return None
        first = self._code.find(lane.workflow, lane.version, lane.needs[0]) if lane.needs else None
        return self._admission.pool_of(first)

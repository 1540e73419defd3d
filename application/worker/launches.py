"""The worker as the domain sees it, for the length of one decision about one run."""

from dataclasses import dataclass, field

from msgspec.structs import replace

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.limit import Limit
from sagafold.domain.ports import Attempt, Verdict
from sagafold.domain.programs.body import Body
from sagafold.domain.run import Execution, Run
from sagafold.domain.work import Work
from sagafold.projections.rows import lane_of
from sagafold.worker import executions
from sagafold.worker.admission import Admission, Pool
from sagafold.worker.held import HeldRun
from sagafold.worker.job import Job, JobOwner
from sagafold.worker.limit_keys import key_of
from sagafold.worker.registry import Registry
from sagafold.worker.resting_bodies import RestingBodies
from sagafold.worker.settings import Settings

_UNDOS_FIRST = 2**33
"""More than any two priorities differ by."""


@dataclass(slots=True)
class Want:
    limit: Limit
    pool: Pool
    rank: int
    lane: str
    attempts: set[object] = field(default_factory=set)

    @property
    def count(self) -> int:
        return len(self.attempts)


class Launches:
    """It puts the domain's requests to `Admission`, and collects the jobs that were admitted.
    The scheduler starts those once the decision has been committed."""

    def __init__(
        self,
        owner: JobOwner,
        admission: Admission,
        code: Registry,
        settings: Settings,
        resting: RestingBodies,
        held: HeldRun,
    ) -> None:
        self.claim, self.build, self.code = settings.worker_id, settings.build, code
        self.jobs: list[Job] = []
        self.lacked_room: tuple[Pool, ...] = ()
        """The pools in which it found no slot."""
        self.wants: dict[str, Want] = {}
        """By bucket, the shares for want of which attempts have not started."""
        self._limited: set[Work] = set()
        self.refused: dict[str, int] = {}
        """The buckets that were found full, each with the run's version at the time."""
        self._owner, self._admission, self._held = owner, admission, held
        self._resting = resting
        self._binding: Binding
        self._bucket: str | None = None
        """With `_binding`, that of the attempt which has just been admitted."""
        self._wanted_at = self._slots_asked_for = 0

    def can(self, run: Run, work: Work) -> bool:
        if self.wants:
            self.drop_wants(before=run.version)
        if not (work.needs or work.forward or work.holds or work.tried):
            return True
        lane = lane_of(run, work)
        if not work.watches:  # A look starts nothing, so the next attempt is not for it.
            self._work, self._lane = work, lane
        # Any worker may look at a run, since only a function's body knows its next step's queue.
        return self._admission.allows(lane, on_any_queue=work.watches)

    def admit(self, run: Run, attempt: Attempt) -> Verdict:
        admission, self._bucket = self._admission, None
        if not admission.is_open:
            return "stop"
        binding = self._binding = self.code.binding(run.plan, attempt.call.handler)
        if not admission.has_room(binding, attempt.alone):
            self.lacked_room = (*{*self.lacked_room, admission.pool_of(binding)},)
            return "stop"
        return self._admit_to(binding.limit, run, attempt, binding) if binding.limit else "start"

    def _admit_to(self, limit: Limit, run: Run, attempt: Attempt, binding: Binding) -> Verdict:
        admission, held, site = self._admission, self._held, attempt.site
        name = (attempt.call.handler, site.identity, attempt.given is None and attempt.base)
        if (bucket := held.buckets.get(name)) is None:
            self.code.require_agreement(limit)
            key = key_of(self.code, held, binding, attempt)
            bucket = held.buckets[name] = admission.shares.bucket(limit, key)
        if admission.shares.granted(bucket, run.id):
            self._bucket = held.buckets.pop(name)
            return "start"
        pool, is_full = admission.pool_of(binding), bucket in held.awaited
        if not self.wants:
            self._wanted_at = run.version
        self._limited.add(replace(self._work, tried=()))
        # Asking for more than could start here would keep shares from other workers.
        if not is_full and self._slots_asked_for >= admission.free(pool):
            return "stop"
        if (want := self.wants.get(bucket)) is None:
            rank = -run.origin.priority - (attempt.purpose != "run") * _UNDOS_FIRST
            want = self.wants[bucket] = Want(limit, pool, rank, self._lane.text)
        if want.count < admission.free(pool) and name not in want.attempts:
            want.attempts.add(name)
            self._slots_asked_for += not is_full
            return "skip"
        return "skip" if limit.key else "skip_handler"

    def is_limited(self, work: Work) -> bool:
        """Whether it waits for a share. A stall marks only the copy that `due` gives."""
        return replace(work, tried=()) in self._limited

    def drop_wants(self, before: int) -> None:
        """Forget what the run wanted when it was at an earlier version."""
        if self._wanted_at < before:
            self.wants, self._limited, self._slots_asked_for = {}, set(), 0

    def launch(self, saga: WorkflowAggregate, execution: Execution) -> None:
        owner, code, held = self._owner, self.code, self._held
        job = executions.build_job(owner, code, self._binding, held, saga, execution)
        self._admission.admit(job, self._bucket)
        held.jobs[job.started] = job
        self.jobs.append(job)

    def is_running(self, execution: Execution) -> bool:
        return execution.running in self._held.jobs

    def body(self, run: Run) -> Body:
        """A fix that is registered meanwhile takes over, by a replay."""
        held, function = self._held, self.code.function(run.plan)
        held.body = held.body or self._resting.take(run)
        if held.body is None or held.body.source is not function:
            held.close_body()
            held.body = function.begin(self.code.add_if_new)
        return held.body

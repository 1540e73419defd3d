"""The one place that says whether a worker may start something, and counts what it has started."""

import logging
from collections import Counter
from typing import Literal

from sagafold.domain.definition.handlers import Binding
from sagafold.domain.definition.unnamed import handler_of
from sagafold.infrastructure.logs import log
from sagafold.projections.rows import Lane
from sagafold.worker.callers import Callers
from sagafold.worker.job import Job
from sagafold.worker.registry import Registry
from sagafold.worker.settings import DEFAULT_COROUTINES, Settings
from sagafold.worker.shares import Shares

ABANDONED_PER_HANDLER = 32
ABANDONED_IN_ALL = 256
"""Threads that were given up on and still run. At the second limit, one stops its handler."""


Pool = Literal["threads", "coroutines"]
POOLS: tuple[Pool, ...] = ("threads", "coroutines")


class Admission:
    def __init__(
        self, callers: Callers, code: Registry, settings: Settings, shares: Shares
    ) -> None:
        self._callers, self._code, self._settings = callers, code, settings
        self.shares = shares
        self._one_pool = settings.concurrency is not None
        coroutines = 0 if self._one_pool else DEFAULT_COROUTINES
        self._free: dict[Pool, int] = {"threads": settings.threads, "coroutines": coroutines}
        self._admitted: dict[Job, Pool] = {}
        self._alone: Job | None = None
        self._holds: set[str] = set()
        self._abandoned: set[Job] = set()
        self._abandoned_counts: Counter[tuple[str, str]] = Counter()
        self._stopped: set[tuple[str, str]] = set()
        """The handlers, each with its workflow, that have left too many threads behind."""

    # What may start

    @property
    def is_open(self) -> bool:
        """Asked afresh each time, so that nothing starts once `stop` has been called."""
        return self._callers.want_work

    @property
    def knows_of_holds(self) -> bool:
        return bool(self._holds)

    def note_holds(self, workflows: set[str]) -> bool:
        """True if they have changed."""
        changed, self._holds = workflows != self._holds, workflows
        return changed

    def serves(self, lane: Lane) -> bool:
        """A caller of `run` has its run moved on any queue, unless a step names another."""
        return self._settings.serves(lane.queue) or bool(
            self._callers.wanted_runs and not lane.by_step
        )

    def allows(self, lane: Lane, *, on_any_queue: bool = False) -> bool:
        """Whether this is work for this worker at all. If not, it belongs in the queue."""
        if (lane.forward and not self._callers.want_work) or (
            self._holds and lane.is_held(self._holds)
        ):
            return False
        workflow, needs = lane.workflow, lane.needs
        if (needs or lane.forward) and not (on_any_queue or self.serves(lane)):
            return False
        for name in needs:
            if self._code.find(workflow, lane.version, name) is None:
                return False
        if lane.tried and self._code.id in lane.tried:
            return False
        return not (
            self._stopped and any((workflow, handler_of(n)) in self._stopped for n in needs)
        )

    def has_room(self, binding: Binding, alone: bool) -> bool:
        """Whether one more attempt may start now. Those marked `alone` run one at a time."""
        return self._free[self.pool_of(binding)] > 0 and not (alone and self._alone)

    def pool_of(self, binding: Binding | None) -> Pool:
        apart = binding is not None and binding.is_async and not self._one_pool
        return "coroutines" if apart else "threads"

    def has_slot(self, pool: Pool) -> bool:
        return self._free[pool] > 0

    def free(self, pool: Pool) -> int:
        return self._free[pool]

    @property
    def busy(self) -> int:
        return len(self._admitted)

    # What has started

    def reserve(self, pool: Pool, count: int) -> None:
        """Keep slots from others while shares are asked for, or give them back."""
        self._free[pool] -= count

    def admit(self, job: Job, bucket: str | None) -> None:
        pool = self._admitted[job] = self.pool_of(job.binding)
        self._free[pool] -= 1
        if job.alone:
            self._alone = job
        if bucket:
            self.shares.use(bucket, job)

    def _vacate(self, job: Job) -> None:
        self._free[self._admitted.pop(job)] += 1
        if job is self._alone:
            self._alone = None

    def release(self, job: Job) -> bool:
        """The job has ended, or will never begin. True if that lets a stopped handler go on."""
        self.shares.release(job)
        if job in self._admitted:
            self._vacate(job)
        elif job in self._abandoned:
            self._abandoned.remove(job)
            self._abandoned_counts -= Counter([(job.workflow, job.call.handler)])
            stopped, self._stopped = self._stopped, self._over_the_limit()
            return stopped != self._stopped
        return False

    def abandon(self, job: Job) -> None:
        """The job runs on with its share and no slot. Threads cannot be stopped, so are counted."""
        if job not in self._admitted:
            return
        self._vacate(job)
        if job.binding.is_async:
            return
        self._abandoned.add(job)
        self._abandoned_counts[job.workflow, job.call.handler] += 1
        stopped, self._stopped = self._stopped, self._over_the_limit()
        for workflow, handler in sorted(self._stopped - stopped):
            count = self._abandoned_counts[workflow, handler]
            log(
                logging.ERROR,
                f"this worker takes no more of {handler!r} in {workflow!r}: {count} of its threads "
                "have outlived their timeout and still run; it goes on when they return, so give "
                "the handler's own calls a timeout",
                step=handler,
            )

    def _over_the_limit(self) -> set[tuple[str, str]]:
        limit = 1 if len(self._abandoned) >= ABANDONED_IN_ALL else ABANDONED_PER_HANDLER
        return {handler for handler, count in self._abandoned_counts.items() if count >= limit}

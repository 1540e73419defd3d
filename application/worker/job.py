"""One attempt of one handler: its arguments going in, and its report coming out."""

from collections.abc import Awaitable, Callable, Mapping
from contextvars import ContextVar
from copy import deepcopy
from types import GeneratorType
from typing import Any, Protocol
from uuid import UUID

from msgspec import Struct

from sagafold import models
from sagafold.domain import values
from sagafold.domain.definition.handlers import NO_EFFECT, Binding
from sagafold.domain.definition.plan import Call
from sagafold.domain.definition.restart import Restart
from sagafold.domain.effects.effect import Site
from sagafold.domain.errors import CodeMismatch, StateError, describe
from sagafold.domain.events import Cause
from sagafold.domain.run import Purpose
from sagafold.domain.state import (
    NEXT_STEP,
    RESTART,
    Limits,
    State,
    as_value,
    changed,
    decode_state,
    encode_state,
    refuse_reserved_key,
    written,
)
from sagafold.domain.steps.endings import bounded
from sagafold.domain.steps.reports import Report
from sagafold.infrastructure.journal import Journal
from sagafold.worker import failures, metrics, tracing
from sagafold.worker.shared_state import SharedState

_RESULT = "the result"
_BEGUN = object()
current_job: ContextVar["Job | None"] = ContextVar("sagafold_job", default=None)


class JobOwner(Protocol):
    """What a job needs of its worker while it runs."""

    journal: Journal

    def now(self) -> int: ...

    def note_progress(self, job: "Job", checkpoint: bytes) -> None: ...

    def collect_saves(self, job: "Job", aggregates: tuple[Any, ...]) -> None: ...


class Interrupted(Exception):
    """The worker cancelled a handler, or its event loop ended under it."""


class Job(Struct, eq=False, kw_only=True):
    owner: JobOwner
    binding: Binding
    model: models.Model | None
    limits: Limits
    workflow: str
    workflow_id: UUID
    run_id: str
    trace: str | None
    tags: str
    step: str
    """The name of the step or branch that is being run or undone."""
    step_index: int
    role: str
    """One of "step", "branch", "item", "undo" and "hook"."""
    purpose: Purpose
    effect: int
    site: Site | None
    """None if it is pure, so that its report is of no use after its round."""
    generation: int
    code: str
    """The id of the build that runs it."""
    part: int | None
    """The place of a branch or an item in its group."""
    call: Call
    execution_id: int
    started: int
    """The version of the event that started the attempt."""
    attempt: int
    key: str
    timeout_at: int | None
    checkpoint: bytes | None
    alone: bool
    """It may be what kills workers, so no other such job runs beside it."""

    state: State = {}
    step_key: str | None = None
    shared: SharedState | None = None
    item: Any = None
    items_key: str | None = None
    """Set if `state` still holds the list that `item` came from."""
    item_result: bytes | None = None
    results_key: str | None = None
    """Where the state will hold the list of the items' results."""
    merged: tuple[str, ...] = ()
    """For a branch, the keys that its group combines."""
    _given: object = None
    """The state that such a branch was given."""

    saves: Any = None
    """What `context().save` has collected."""
    connection: Any = None
    """While a handler with `transaction=` runs."""
    rolled_back: bool = False
    """It has a transaction, and is known not to have committed that."""
    cost: float = 0.0
    keyed: bool = False
    """The handler has read its idempotency key."""
    exception: BaseException | None = None
    cancelled: bool = False
    """The run has no more use for its result."""
    is_void: bool = False
    """Its start was never committed, so nothing that it reports is recorded."""
    on_loop: bool = False
    """Its code is running on an event loop, which must not be blocked."""
    cancel: Callable[[], None] | None = None
    """Stops a coroutine that has a timeout, while it runs."""
    timed_out: bool = False
    """Its coroutine has been cancelled for its timeout."""
    began_at: int | None = None
    _abandoned_at: int | None = None
    _winner: dict[str, object] = {}
    """`begin` and `withdraw` race to fill this, which `setdefault` does atomically."""

    def __repr__(self) -> str:
        """Without the state, which must stay out of logs."""
        return f"<attempt {self.attempt} of {self.step!r} in {self.run_id}>"

    def begin(self) -> bool:
        """A runner asks this just before it runs the job. If not, the job must never be run, and
        the scheduler reports it."""
        now = self.owner.now()
        in_time = self.timeout_at is None or now < self.timeout_at
        if in_time and self._winner.setdefault("is", _BEGUN) is _BEGUN:
            self.began_at = now
        return self.began_at is not None

    @property
    def has_begun(self) -> bool:
        return self._winner.get("is") is _BEGUN

    def withdraw(self, reason: str) -> Report | None:
        """See to it that the job never begins. None if it has begun, or was withdrawn before."""
        if self._winner:
            return None
        report = self.report()
        report.error, report.cause = reason, "unstarted"
        return report if self._winner.setdefault("is", report) is report else None

    def abandon(self) -> bool:
        """Its run has given up on it. True if it has begun, and so will still report."""
        self.withdraw("its run gave up on it")
        self._abandoned_at = now = self.owner.now()
        if (cancel := self.cancel) and self.timeout_at is not None and self.timeout_at <= now:
            cancel()
        return self.has_begun

    def adds_nothing(self, report: Report) -> bool:
        """A coroutine that had stopped by the time its run gave up on it cannot have outlived
        an undo, and its timeout is on record."""
        abandoned = self._abandoned_at
        return abandoned is not None and report.cause == "timeout" and report.at <= abandoned

    def run(self, wait: Callable[[Awaitable[Any]], Any]) -> Report:
        """Call the handler here. `wait` gives the result of an awaitable that it returns."""
        token = current_job.set(self)
        try:
            try:
                arguments = self._arguments()
            except (StateError, CodeMismatch) as error:
                return self._refused(error, "unreadable")
            with tracing.span(self), metrics.timed(self):
                result = self.binding.function()(*arguments)
                if hasattr(type(result), "__await__"):
                    self.on_loop = True
                    result = wait(result)
        except BaseException as error:
            return self.failed(error)
        finally:
            current_job.reset(token)
        return self.returned(result)

    async def run_async(self) -> Report:
        current_job.set(self)  # Its task has a context of its own.
        self.on_loop = True
        try:
            arguments = self._arguments()
        except (StateError, CodeMismatch) as error:
            return self._refused(error, "unreadable")
        try:
            with tracing.span(self), metrics.timed(self):
                result = await self.binding.function()(*arguments)
        except BaseException as error:
            return self.failed(error)
        return self.returned(result)

    def _arguments(self) -> list[Any]:
        if codec := self.binding.codec:
            return [codec.read(self.state)]
        if self.shared is None:
            given = models.read(self.model, self.state) if self.model else decode_state(self.state)
            if self.merged:
                self._given = given
            return [given]
        item = self.item
        if isinstance(item, dict | list | set | tuple):
            item = values.decode(values.encode(item, max_depth=self.limits.max_depth))
        state: Any
        if self.model:
            shared = self.shared.read(self.model)
            state, typed = shared.copy(), getattr(shared.instance, self.items_key or "", None)
            if isinstance(typed, list | tuple) and self.part is not None and self.part < len(typed):
                item = deepcopy(typed[self.part])
        else:
            state = self.shared.copy()
        if self.purpose != "undo":
            return [state, item]
        text = self.item_result
        return [state, item, models.read_item(self.model, self.results_key, text) if text else None]

    def report(self) -> Report:
        now = self.owner.now()
        return Report(
            self.execution_id,
            self.started,
            now,
            self.effect,
            self.purpose,
            cost=self.cost,
            keyed=self.keyed,
            site=self.site,
            generation=self.generation,
        )

    def failed(self, error: BaseException) -> Report:
        """The report of an attempt that raised `error`."""
        report, self.exception, self.saves = self.report(), error, None
        if not isinstance(error, Interrupted):
            failures.judge(error, self.binding, report)
            if self.binding.transaction:
                failures.judge_by_commit(report, self.rolled_back)
        elif not self.timed_out:
            report.error, report.cause = str(error), "crash"  # It is no fault of the step's.
        if self.timed_out:  # Whatever its cancellation made it raise, its outcome is unknown.
            report.error, report.cause = f"timed out after {self.call.timeout:g} s", "timeout"
            report.retryable, report.retry_after = True, None
        return report

    def refuse_saves(self, report: Report) -> None:
        report.error = f"another writer changed what it saved: {', '.join(report.saved)}"
        report.cause, report.saved, self.saves = "conflict", (), None

    def _refused(self, error: Exception, cause: Cause) -> Report:
        report, self.exception, self.saves = self.report(), error, None
        text = bounded(error) if isinstance(error, StateError | CodeMismatch) else describe(error)
        report.error, report.cause, report.code = text, cause, self.code
        if isinstance(error, StateError) and self.role != "item":
            report.changes = changed(self.state, error.storable)
        elif isinstance(error, StateError) and error.storable:
            report.value = as_value(error.storable)
        return report

    def returned(self, result: Any) -> Report:
        if type(result) is Report:  # From a receipt.
            return result
        report = self.report()
        if result is NO_EFFECT and self.purpose == "lookup":
            report.error, report.cause, self.saves = "its lookup found no effect", "absent", None
            return report
        try:
            if isinstance(result, Restart) and self.purpose != "undo":
                self._read_restart(result, report)
            elif self.role == "item":
                refuse_reserved_key(result, _RESULT)
                report.value = models.encode_item(self.model, self.results_key, result, self.limits)
            elif self.binding.codec and self.purpose != "undo":
                report.changes = self.binding.codec.write(result, self.limits)
            elif result is not None and self.purpose != "undo":
                self._read_mapping(result, report)
            elif isinstance(result, GeneratorType | map):
                raise StateError("it returned a generator, whose body has not run; use a loop")
        except Exception as error:
            return self._refused(error, "result")
        if self.saves:
            report.saved = self.saves.ids
        return report

    def _read_restart(self, result: Restart, report: Report) -> None:
        if self.role != "step" or self.binding.codec:
            raise StateError("only a `then` handler may return Restart; a body awaits restart()")
        report.changes = models.encode_restart(self.model, result.state, self.limits)
        report.next_step = RESTART

    def _read_mapping(self, returned: Any, report: Report) -> None:
        result = models.as_mapping(returned)
        if not isinstance(result, dict | Mapping):
            raise StateError(f"a step returns a mapping or None, not a {type(result).__name__}")
        is_branch = self.role == "branch"
        if NEXT_STEP in result and not is_branch:
            result = dict(result)
            report.next_step = result.pop(NEXT_STEP)
            if report.next_step == RESTART:
                raise StateError(f"{RESTART!r} is not a step; return Restart(state)")
        if self.model is None:
            encoded = encode_state(result, _RESULT, self.limits)
        else:
            encode = models.encode_branch if is_branch else models.encode_update
            encoded = encode(self.model, self.state, result, _RESULT, self.limits)
        report.changes = changed(self.state, encoded)
        # A branch that hands back the whole state does not mean to overrule its siblings.
        report.whole = is_branch and self._is_whole_state(encoded)
        if is_branch and not report.whole:
            if self.merged and result is returned and result is not self._given:
                report.changes = written(self.state, encoded, self.merged)
            report.kept = tuple(key for key in encoded if key not in report.changes)

    def _is_whole_state(self, encoded: State) -> bool:
        keys = self.model.model_fields.keys() & self.state.keys() if self.model else self.state
        return len(encoded) > 1 and all(key in encoded for key in keys)

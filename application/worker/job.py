"""One attempt of one handler: its arguments going in, and its report coming out."""

import inspect
from collections.abc import Awaitable, Callable, Mapping
from copy import deepcopy
from types import GeneratorType
from typing import Any, Protocol

from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.results import Report
from sagafold.domain.definition.handlers import Binding
from sagafold.domain.errors import PermanentError, RetryAfter, StateError, describe, storable
from sagafold.domain.fold.run import WHOLE, Execution
from sagafold.domain.state import (
    NEXT_STEP,
    State,
    changed,
    decode_state,
    encode_state,
    refuse_reserved_key,
)
from sagafold.worker import models, tracing
from sagafold.worker.context import current_job
from sagafold.worker.shared_state import SharedState

_RESULT = "the result"


class Desk(Protocol):
    """What a job needs of its worker while it runs."""

    @property
    def is_serving(self) -> bool: ...

    def now(self) -> int: ...

    def note_progress(self, job: "Job", checkpoint: bytes) -> None: ...

    def collect_saves(self, job: "Job", aggregates: tuple[Any, ...]) -> None: ...


class Job:
    step_key: str | None = None
    entry: int | None = None
    shared: SharedState | None = None
    item: Any = None
    items_key: str | None = None
    """Set if `state` still holds the list that `item` came from."""
    item_result: bytes | None = None
    results_key: str | None = None
    """Where the state will hold the list of the items' results."""
    saves: Any = None
    """What `context().save` has collected."""
    exception: BaseException | None = None
    cancelled = False
    holds_slot = True
    alone = False
    on_loop = False
    """Its code is running on an event loop, which must not be blocked."""
    cost = 0.0
    state: State

    def __init__(
        self,
        desk: Desk,
        saga: WorkflowAggregate,
        execution: Execution,
        binding: Binding,
        model: models.Model | None,
    ) -> None:
        run = saga.run
        self.desk, self.execution, self.binding, self.model = desk, execution, binding, model
        self.workflow_id, self.run_id, self.workflow = saga.id, run.id, run.plan.name
        self.started, self.attempt = execution.running, execution.attempt
        self.key, self.checkpoint = run.key(execution.id), execution.checkpoint
        self.limits, self.trace = run.limits, run.trace
        if model and execution.part != WHOLE and execution.step < len(run.plan.steps):
            step = run.plan.steps[execution.step]
            self.results_key = None if step.reducer else step.result_key

    def run(self, wait: Callable[[Awaitable[Any]], Any]) -> Report:
        """Call the handler here. `wait` gives the result of an awaitable that it returns."""
        token = current_job.set(self)
        try:
            try:
                arguments = self._arguments()
            except StateError as error:
                return self._refused(error, "permanent")
            with tracing.span(self):
                result = self.binding.function()(*arguments)
                if result is not None and type(result) is not dict and inspect.isawaitable(result):
                    self.on_loop = True
                    result = wait(result)
        except BaseException as error:
            return self._raised(error)
        finally:
            current_job.reset(token)
        return self._returned(result)

    async def run_async(self) -> Report:
        current_job.set(self)  # Its task has a context of its own.
        self.on_loop = True
        try:
            arguments = self._arguments()
        except StateError as error:
            return self._refused(error, "permanent")
        try:
            with tracing.span(self):
                result = await self.binding.function()(*arguments)
        except GeneratorExit:
            raise
        except BaseException as error:
            return self._raised(error)
        return self._returned(result)

    def _arguments(self) -> list[Any]:
        if self.shared is None:
            return [models.read(self.model, self.state) if self.model else decode_state(self.state)]
        item = self.item
        if isinstance(item, dict | list):
            item = values.decode(values.encode(item, max_depth=self.limits.max_depth))
        state: Any
        if self.model:
            shared = self.shared.read(self.model)
            state, typed = shared.copy(), getattr(shared.instance, self.items_key or "", None)
            if isinstance(typed, list | tuple) and self.execution.part < len(typed):
                item = deepcopy(typed[self.execution.part])
        else:
            state = self.shared.copy()
        if self.entry is None:
            return [state, item]
        text = self.item_result
        return [state, item, models.read_item(self.model, self.results_key, text) if text else None]

    def report(self) -> Report:
        return Report(self.execution.id, self.started, self.desk.now(), self.entry, cost=self.cost)

    def _raised(self, error: BaseException) -> Report:
        report, self.exception, self.saves = self.report(), error, None
        report.error = describe(error)
        if isinstance(error, PermanentError):
            report.cause = "permanent"
        elif isinstance(error, RetryAfter):
            report.retry_after = error.seconds
        else:
            chosen = isinstance(error, self.binding.retry_on)
            report.retryable = chosen and not isinstance(error, self.binding.give_up_on)
        return report

    def _refused(self, error: Exception, cause: Any) -> Report:
        report, self.exception, self.saves = self.report(), error, None
        text = storable(str(error))[:4000] if isinstance(error, StateError) else describe(error)
        report.error, report.cause = text, cause
        return report

    def _returned(self, result: Any) -> Report:
        report = self.report()
        try:
            if self.execution.role == "item":
                refuse_reserved_key(result, _RESULT)
                report.value = models.encode_item(self.model, self.results_key, result, self.limits)
            elif result is not None and self.entry is None:
                self._read_mapping(models.as_mapping(result), report)
            elif isinstance(result, GeneratorType | map):
                raise StateError("it returned a generator, whose body has not run; use a loop")
        except Exception as error:
            return self._refused(error, "result")
        if self.saves:
            report.saved = self.saves.ids
        return report

    def _read_mapping(self, result: Any, report: Report) -> None:
        if not isinstance(result, dict | Mapping):
            raise StateError(f"a step returns a mapping or None, not a {type(result).__name__}")
        is_branch = self.execution.role == "branch"
        if NEXT_STEP in result and not is_branch:
            result = dict(result)
            report.next_step = result.pop(NEXT_STEP)
        if self.model is None:
            encoded = encode_state(result, _RESULT, self.limits)
        else:
            encode = models.encode_branch if is_branch else models.encode_update
            encoded = encode(self.model, self.state, result, _RESULT, self.limits)
        report.changes = changed(self.state, encoded)
        # A branch that hands back the whole state does not mean to overrule its siblings.
        report.whole = is_branch and self._is_whole_state(encoded)
        if is_branch and not report.whole:
            report.kept = tuple(key for key in encoded if key not in report.changes)

    def _is_whole_state(self, encoded: State) -> bool:
        keys = self.model.model_fields.keys() & self.state.keys() if self.model else self.state
        return len(encoded) > 1 and all(key in encoded for key in keys)

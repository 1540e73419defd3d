"""What a handler did, and the events that say so."""

from msgspec import Struct

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.effects.effect import Effect, Site
from sagafold.domain.run import Purpose, Run
from sagafold.domain.state import RESTART, State, growth, pack

_step_completed, _part_completed = ev.unchecked(ev.StepCompleted), ev.unchecked(ev.PartCompleted)


class Report(Struct, gc=False):
    """How one attempt ended."""

    execution: int
    started: int
    """The version of the event that started the attempt."""
    at: int
    effect: int
    purpose: Purpose = "run"
    changes: State = {}
    kept: tuple[str, ...] = ()
    whole: bool = False
    value: bytes | None = None
    """An item's result, in place of `changes`."""
    next_step: object = None
    error: str | None = None
    cause: ev.Cause = "error"
    retryable: bool = True
    retry_after: float | None = None
    cost: float = 0
    saved: tuple[str, ...] = ()
    """The host's aggregates that are to commit with this result."""
    keyed: bool = False
    """The handler read its idempotency key."""
    code: str = ""
    """The build that could not read the handler's input."""
    classes: tuple[str, ...] = ()
    """Those of the exception that it raised."""
    site: Site | None = None
    generation: int = 0
    """With `site`, what its key is made of. The run forgets both when it restarts."""

    @property
    def result(self) -> str:
        return pack(self.changes) if self.value is None else self.value.decode()


def completion(run: Run, effect: Effect, report: Report) -> ev.Event:
    """Raises `LimitExceeded` or `DefinitionError` if the run cannot take the result."""
    history, site = run.history, effect.site
    if report.value is not None:
        size = run.visits[effect.visit].result_bytes + values.size_of(report.value)
        run.limits.check_size(size, "the items' results")
    elif report.next_step == RESTART:
        run.limits.check_size(growth({}, report.changes))
    elif report.changes:
        run.limits.check_size(history.size + growth(history.state, report.changes))
    if site.role != "step":
        return _part_completed(
            step=site.step,
            execution=effect.id,
            result=report.result,
            kept=report.kept,
            whole=report.whole,
            cost=report.cost,
            saved=report.saved,
            keyed=report.keyed and not effect.is_effectful,
        )
    if run.plan.body:
        changes = history.pack_result(report.changes, effect.base)
    else:
        changes = history.pack_changes(report.changes)
    return _step_completed(
        step=site.step,
        execution=effect.id,
        changes=changes,
        jump=None if report.next_step is None else run.plan.jump_to(report.next_step),
        cost=report.cost,
        saved=report.saved,
        keyed=report.keyed and not effect.is_effectful,
    )

"""Playing one scenario: a saga from dispatch to rest, with faults, beside a patient operator."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from functools import lru_cache
from typing import Any

from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.plan import Plan, read_plan
from sagafold.domain.errors import (
    CommandRefused,
    InvalidArgument,
    PermanentError,
    SnapshotNotFound,
    describe,
)
from sagafold.domain.fold.run import Run
from sagafold.testing.faults import END_POINT, Fault
from sagafold.testing.scripts import payload_for
from sagafold.testing.simulation import Simulation
from sagafold.testing.views import Difference, differences, freeze
from sagafold.testing.workers import Attempt

_OPERATOR = "operator"
_STAND_IN = Workflow("stand-in")
_MOST_MOVES = 200_000


@dataclass(frozen=True)
class Subject:
    """What the user asked to have checked."""

    workflow: Workflow[Any]
    reset: Callable[[], object]
    observe: Callable[[], Any]
    invariants: Sequence[Callable[[Any], object]]
    signals: Mapping[str, Any]
    irreversible: frozenset[tuple[str, str]]
    """By workflow and handler."""
    awaited: Mapping[Any, Any] = field(default_factory=dict)
    """The final states of workflows that it waits for and does not start, by id."""


@dataclass
class Outcome:
    faults: list[Fault] = field(default_factory=list)
    """Those that really struck, in that order."""
    options: list[Fault] = field(default_factory=list)
    """Every fault that could have."""
    story: list[Attempt | Fault | str] = field(default_factory=list)
    attempts: list[Attempt] = field(default_factory=list)
    injected: set[Attempt] = field(default_factory=set)
    """Attempts whose errors were not their own."""
    runs: list[Run] = field(default_factory=list)
    """The saga first. Detached workflows are left out."""
    before: Any = None
    after: Any = None
    lasting: list[Difference] = field(default_factory=list)
    """The changes that nothing is meant to undo."""
    broken: str | None = None
    """The first invariant that did not hold."""


class Scenario:
    def __init__(
        self, simulation: Simulation, subject: Subject, state: Any, faults: Sequence[Fault]
    ) -> None:
        self._sim, self._subject, self._state = simulation, subject, state
        self._planned: dict[str, list[Fault]] = {}
        for fault in faults:
            self._planned.setdefault(fault.at, []).append(fault)
        self._outcome = Outcome()
        self._seen: Counter[str] = Counter()
        self._points: dict[object, str] = {}
        self._handled: set[object] = set()
        self._held: set[Attempt] = set()
        self._unanswered: set[str] = set()
        self._repairs = 0
        self._retries = False
        self._done_keys: set[str] = set()
        self._runs: list[Run] | None = None

    def play(self) -> Outcome:
        sim, subject, outcome = self._sim, self._subject, self._outcome
        sim.reset()
        subject.reset()
        outcome.before = self._look()
        if not subject.awaited:
            sim.poll()  # A worker that has seen an empty queue starts a run as it stores it.
        self._id = str(sim.workers[0].engine.dispatch(subject.workflow, self._state))
        for workflow_id, final_state in subject.awaited.items():
            sim.dispatch(_STAND_IN, final_state, workflow_id=workflow_id)
        for _ in range(_MOST_MOVES):
            ready, self._runs = sim.poll(), None
            if ready:
                self._take_turn(ready)
            elif not (self._tend_waits() or sim.skip_time() or self._operate()):
                break
        else:
            outcome.broken = f"It had not ended after {_MOST_MOVES:,} moves."
        outcome.attempts, outcome.after = sim.history, self._look()
        outcome.runs = [run for run in self._all_runs() if not self._is_detached(run.id)]
        return outcome

    def _look(self) -> Any:
        return freeze(self._subject.observe())

    def _all_runs(self) -> list[Run]:
        self._runs = self._runs or self._sim.runs()
        return self._runs

    def _is_detached(self, run_id: str) -> bool:
        if run_id == self._id:
            return False
        parent = next(run.parent for run in self._all_runs() if run.id == run_id)
        return parent is None or self._is_detached(parent)

    # Points

    def _point(self, thing: object, workflow: str, label: str) -> str:
        if thing not in self._points:
            name = label if workflow == self._subject.workflow.name else f"{workflow}:{label}"
            self._seen[name] += 1
            self._points[thing] = name if self._seen[name] == 1 else f"{name}#{self._seen[name]}"
        return self._points[thing]

    def _offer(self, point: str, *kinds: str) -> str | None:
        """Note that these could strike here, and return the one that is planned to."""
        self._outcome.options += _faults(point, kinds)
        for fault in self._planned.get(point, ()):
            if fault.kind in kinds:
                self._struck(fault)
                return fault.kind
        return None

    def _struck(self, fault: Fault) -> None:
        self._planned[fault.at].remove(fault)
        self._outcome.faults.append(fault)
        self._outcome.story.append(fault)

    def _offer_commands(self, point: str) -> bool:
        saga = self._all_runs()[0]
        if saga.unwound and point != END_POINT:
            return False
        steps = tuple([mark.step for _, mark in saga.history.path()])
        options = _commands(saga.plan.text, point, steps, not (saga.unwound or saga.pivots))
        self._outcome.options += options
        for fault in self._planned.get(point, ()):
            if fault in options and self._command(fault, force=saga.outcome == "completed"):
                self._struck(fault)
                return True
        return False

    def _command(self, fault: Fault, *, force: bool = False) -> bool:
        engine = self._sim.engine
        try:
            if fault.kind == "cancel":
                engine.cancel_workflow(self._id, force=force, actor=_OPERATOR)
            else:
                engine.rewind_workflow(self._id, fault.to, compensate=True, actor=_OPERATOR)
        except (CommandRefused, SnapshotNotFound):
            return False
        return True

    # Handlers

    def _take_turn(self, ready: list[Attempt]) -> None:
        for late in ready:
            if late.report:
                self._sim.deliver(late)
                return
        attempt = self._choose(ready)
        if attempt is None:
            return
        point = self._points[attempt]
        if attempt not in self._handled:
            self._handled.add(attempt)
            if self._offer_commands(point):
                return
        kinds = ["crash_after", "crash_before"]
        if not self._is_detached(attempt.job.run_id):
            kinds += ["fail", "lose_reply", "error"]
            if attempt.kind == "step":
                kinds += ["lose_replies", "fail_then_retry"]
                if attempt.job.execution.timeout_at or self._all_runs()[0].deadline_at:
                    kinds.append("slow")
        unanswered = "lose_replies" if attempt.key in self._unanswered else None
        self._strike(attempt, unanswered or self._offer(point, *kinds), ready)

    def _choose(self, ready: list[Attempt]) -> Attempt | None:
        """The attempt that runs next. None if several have just run together."""
        if len(ready) == 1:
            self._point(ready[0], ready[0].workflow, ready[0].label)
            return ready[0]
        new = [attempt for attempt in ready if attempt not in self._points]
        points = [self._point(attempt, attempt.workflow, attempt.label) for attempt in new]
        chosen = None
        for attempt, point in zip(new, points, strict=True):
            kinds = ["last"] if attempt is ready[0] else ["first", "last"]
            if attempt.job.binding.is_async and sum(a.job.binding.is_async for a in ready) > 1:
                kinds.append("overlap")
            kind = self._offer(point, *kinds)
            if kind == "overlap":
                together = [a for a in ready if a.job.binding.is_async and not self._lasts(a)]
                self._sim.execute_together(together)
                self._outcome.story += together
                self._check_invariants("they had interleaved")
                return None
            if kind == "first":
                chosen = chosen or attempt
            elif kind == "last":
                self._held.add(attempt)
        return chosen or next((attempt for attempt in ready if attempt not in self._held), ready[0])

    def _strike(self, attempt: Attempt, kind: str | None, ready: list[Attempt]) -> None:
        sim = self._sim
        error: Exception | None = None
        if kind in ("fail", "fail_then_retry"):
            error = PermanentError("an injected failure")
            self._retries |= kind == "fail_then_retry"
        elif kind in ("error", "lose_reply", "lose_replies"):
            error = ConnectionError("an injected error")
        if kind == "lose_replies":
            self._unanswered.add(attempt.key)
        if kind not in ("crash_before", "fail", "fail_then_retry", "error"):
            self._execute(attempt)
        if error and attempt.error is None:
            self._outcome.injected.add(attempt)
            self._repairs += 1
            sim.execute(attempt, error)
        if kind == "slow":
            # Their effects land in time too: one that lands after its undo is nobody's bug.
            for other in ready:
                self._execute(other)
            sim.skip_time()
        elif kind in ("crash_before", "crash_after"):
            sim.crash(attempt.worker)
        else:
            sim.deliver(attempt)

    def _lasts(self, attempt: Attempt) -> bool:
        call = attempt.job.execution.call
        declared = call and (attempt.workflow, call.handler) in self._subject.irreversible
        return bool(declared) or attempt.kind == "hook" or self._is_detached(attempt.job.run_id)

    def _execute(self, attempt: Attempt) -> None:
        if attempt.report:
            return
        outcome, lasts = self._outcome, self._lasts(attempt)
        before = self._look() if lasts else None
        self._sim.execute(attempt)
        outcome.story.append(attempt)
        if lasts:
            changes = list(differences(before, self._look()))
            outcome.lasting += changes
            if changes and attempt.key in self._done_keys and attempt.kind == "hook":
                again = f"{attempt.label} had its effect twice under one key: {changes[0]}"
                outcome.broken = outcome.broken or again
            self._done_keys.add(attempt.key)
        self._check_invariants(attempt.label)

    def _check_invariants(self, after: str) -> None:
        for invariant in () if self._outcome.broken else self._subject.invariants:
            view, why = self._subject.observe(), ""
            try:
                verdict = invariant(view)
            except AssertionError as error:
                verdict, why = False, f" ({describe(error, 300)})"
            if verdict is not None and not verdict:
                name = getattr(invariant, "__name__", repr(invariant))
                self._outcome.broken = (
                    f"The invariant {name} did not hold after {after}{why}. "
                    f"The world was {view!r:.600}."
                )
                return

    # The outside world, and the operator

    def _tend_waits(self) -> bool:
        for run in self._all_runs():
            if run.outcome is None and run.visit and run.step.is_wait:
                visit = (run.id, run.visit.id)
                point = self._point(visit, run.plan.name, f"wait {run.step.name}")
                if visit not in self._handled:
                    self._handled.add(visit)
                    if self._offer_commands(point):
                        return True
                    scripted = [name for name in run.step.signals if name in self._subject.signals]
                    timed = run.visit.until is not None or self._all_runs()[0].deadline_at
                    kinds = ["silence"] * bool(scripted and timed) + ["reject"] * run.step.approval
                    if kind := self._offer(point, *kinds):
                        self._handled.update((*visit, name) for name in scripted)
                    if kind == "reject":
                        self._sim.engine.reject(run.id, run.step.signals[0], actor=_OPERATOR)
                        return True
                if self._send_signal(run, visit):
                    return True
        return False

    def _send_signal(self, run: Run, visit: tuple[str, int]) -> bool:
        for name in run.step.signals:
            if name in self._subject.signals and (*visit, name) not in self._handled:
                self._handled.add((*visit, name))
                payload = payload_for(self._subject.signals[name], run, name)
                self._sim.engine.signal(run.id, name, payload, actor=_OPERATOR)
                self._outcome.story.append(f"the signal {name} arrived with {payload!r:.100}")
                return True
        return False

    def _operate(self) -> bool:
        """Nothing moves by itself any more, so do what an operator would."""
        saga, engine, story = self._all_runs()[0], self._sim.engine, self._outcome.story
        blocked = [run for run in self._all_runs() if run.blocked is not None]
        if blocked and self._repairs:
            self._repairs -= 1
            engine.retry_compensation(blocked[0].id, actor=_OPERATOR)
            story.append("an operator retried the blocked undo")
            return True
        if blocked:
            return False
        self._require_scripts()
        if saga.outcome is None:
            return False
        if saga.outcome == "failed" and not saga.unwound:
            if not self._retries and self._command(Fault("cancel", END_POINT)):
                story.append("the workflow failed, and an operator cancelled it")
                return True
            if self._repairs:
                self._repairs, self._retries = self._repairs - 1, False
                self._unanswered.clear()
                with suppress(CommandRefused):
                    engine.retry_workflow(self._id, actor=_OPERATOR)
                    story.append("the workflow failed, and an operator retried it")
                    return True
        self._unanswered.clear()
        return self._offer_commands(END_POINT)

    def _require_scripts(self) -> None:
        known = {run.id for run in self._all_runs()}
        for run in self._all_runs():
            for target in set(run.visit.targets if run.visit else ()) - known:
                raise InvalidArgument(
                    f"{run.plan.name!r} waits for the workflow {target}, which it did not start; "
                    f"give check_saga awaited={{{target!r}: its final state}}"
                )
            stuck = run.outcome is None and self._all_runs()[0].outcome is None
            names = run.step.signals if stuck and run.visit else ()
            if missing := [name for name in names if name not in self._subject.signals]:
                raise InvalidArgument(
                    f"{run.plan.name!r} waits for the signal {missing[0]!r}, which nothing sends; "
                    f"give check_saga signals={{{missing[0]!r}: payload}}"
                )


@lru_cache(maxsize=1024)
def _commands(plan: str, point: str, steps: tuple[int, ...], cancel: bool) -> tuple[Fault, ...]:
    rewinds = [Fault("rewind", point, _target(read_plan(plan), s)) for s in dict.fromkeys(steps)]
    return (*[Fault("cancel", point)] * cancel, *rewinds)


def _target(plan: Plan, step: int) -> int | str:
    if step < 0:
        return "start"
    name = plan.steps[step].name
    loops = (each.loop.name for each in plan.steps if each.loop)
    return name if len(plan.indexes[name]) == 1 and name not in loops else step


@lru_cache(maxsize=1024)
def _faults(point: str, kinds: tuple[str, ...]) -> tuple[Fault, ...]:
    """Shared between scenarios, whose lists of options are all kept."""
    return tuple(Fault(kind, point) for kind in kinds)

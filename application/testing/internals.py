"""All that the kit reads of a definition or a folded run, and cannot get from a public call.

A scenario asks where a run stands before every handler, and reading its status from the store
each time would take longer than the scenario does.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import NamedTuple

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.definition.compile import Defined, Definition
from sagafold.domain.definition.plan import (
    Call,
    Child,
    ForEach,
    Parallel,
    Plan,
    SignalWait,
    StepPlan,
    Task,
    read_plan,
)
from sagafold.domain.effects.effect import Effect
from sagafold.domain.events import Event, WorkflowRestarted
from sagafold.domain.programs.calls import CallProgress, Record
from sagafold.domain.run import Run
from sagafold.domain.state import State

_STATE, _ITEM, _ITEM_UNDO = ("state",), ("state", "item"), ("state", "item", "result")


class Handler(NamedTuple):
    label: str
    """What tests call it: `charge`, `undo charge` or `on_cancel`."""
    name: str
    """What it is stored as."""
    parameters: tuple[str, ...]
    lacks_undo: bool = False
    """It is a step, a branch or an item, and has no undo of its own."""


@dataclass(frozen=True)
class StepOutline:
    name: str
    target: int | str
    """What a rewind calls it: its name, or its number if the name is shared."""
    handlers: list[Handler]
    helpers: list[str]
    """The stored names of its conditions, reducer, matcher and payload model."""
    child: "Outline | None"
    has_undo: bool
    pivot: bool
    result_key: str | None
    has_quorum: bool
    is_wait: bool
    awaits_workflows: bool
    is_delay: bool
    signals: tuple[str, ...]
    is_approval: bool
    has_detour: bool
    """A timeout or a rejection leads to another step."""


@dataclass(frozen=True, eq=False)
class Outline:
    """A definition, with every kind of step in one form."""

    plan: Plan
    name: str
    steps: list[StepOutline]
    handlers: list[Handler]
    """Those of its steps, and its hooks."""

    @property
    def is_function(self) -> bool:
        """Its steps are then in no order, and its waits are not known until a run meets them."""
        return self.plan.body is not None

    def with_children(self) -> Iterator["Outline"]:
        """This one, and those of the workflows that it starts, at any depth."""
        yield self
        for step in self.steps:
            if step.child:
                yield from step.child.with_children()


def outline_of(workflow: Defined) -> Outline:
    return _with_code(workflow.definition, ())


def _with_code(definition: Definition, above: tuple[Definition, ...]) -> Outline:
    """A function's plan has no steps until it runs, so they are taken from its code."""
    outline = outline_of_plan(definition.plan)
    if definition in above:
        return outline
    children = {
        child.plan.text: _with_code(child, (*above, definition)) for child in definition.children
    }
    steps, handlers = outline.steps, outline.handlers
    if definition.function:
        started = [Child(name=child.name, child=child.plan) for child in children.values()]
        called = [step.declared(1).step for step in definition.function.steps.values()]
        steps = [_step(each, each.name) for each in (*called, *started)]
        handlers = [handler for step in steps for handler in step.handlers] + handlers
    steps = [replace(s, child=children[s.child.plan.text]) if s.child else s for s in steps]
    return replace(outline, steps=steps, handlers=handlers)


def outline_of_plan(plan: Plan) -> Outline:
    return _outline(plan.text)


@lru_cache(maxsize=256)
def _outline(text: str) -> Outline:
    plan = read_plan(text)
    loops = {step.loop.name for step in plan.steps if step.loop}
    steps = [
        _step(step, index if len(plan.indexes[step.name]) > 1 or step.name in loops else step.name)
        for index, step in enumerate(plan.steps)
    ]
    hooks = [*_handler("on_cancel", plan.on_cancel), *_handler("on_deadline", plan.on_deadline)]
    return Outline(plan, plan.name, steps, [h for step in steps for h in step.handlers] + hooks)


def _handler(
    label: str, call: Call | None, parameters: tuple[str, ...] = _STATE, lacks_undo: bool = False
) -> list[Handler]:
    if call is None:
        return []
    own = Handler(label, call.handler, parameters, lacks_undo)
    return [own, *_handler(f"lookup {label}", call.lookup, parameters)]


def _step(step: StepPlan, target: int | str) -> StepOutline:
    has_undo, handlers = step.undo is not None, []
    helpers = [*(guard.condition for guard in step.guards), step.loop and step.loop.condition]
    match step:
        case Task():
            handlers = _handler(step.name, step.call, _STATE, not has_undo)
        case ForEach():
            has_undo |= step.item_undo is not None
            handlers = _handler(step.name, step.call, _ITEM, not has_undo)
            handlers += _handler(f"undo {step.name}", step.item_undo, _ITEM_UNDO)
            helpers.append(step.reducer)
        case Parallel():
            for branch in step.branches:
                handlers += _handler(branch.call.handler, branch.call, _STATE, not branch.undo)
                handlers += _handler(f"undo {branch.call.handler}", branch.undo)
            helpers += [function for _, function in step.merge]
        case SignalWait():
            helpers += [step.match, step.payload_model]
    child = getattr(step, "child", None)
    return StepOutline(
        name=step.name,
        target=target,
        handlers=handlers + _handler(f"undo {step.name}", step.undo),
        helpers=[name for name in helpers if name],
        child=_outline(child.text) if child else None,
        has_undo=has_undo,
        pivot=step.pivot,
        result_key=getattr(step, "result_key", None),
        has_quorum=bool(getattr(step, "quorum", None)),
        is_wait=step.is_wait,
        awaits_workflows=step.kind == "workflows",
        is_delay=step.kind == "delay",
        signals=getattr(step, "signals", ()),
        is_approval=getattr(step, "approval", False),
        has_detour=bool(step.detours),
    )


class Wait(NamedTuple):
    id: tuple[str, int]
    """It tells one pass through the step from another."""
    step: StepOutline
    can_time_out: bool


class RunView:
    """Where a run stands now. It is not to be kept while the run moves on."""

    def __init__(self, run: Run) -> None:
        self._run = run
        self.id, self.parent, self.outcome = run.id, run.origin.parent, run.outcome
        self.position, self.paused = run.progress.position, run.paused
        self.plan, self.outline = run.plan, _outline(run.plan.text)
        self.round = run.round
        self.has_deadline = run.deadline is not None
        self.is_unwound, self.classes = run.unwound, run.classes
        self.bug = run.stall.error if run.stall and run.stall.cause == "code" else None
        compensation = run.compensation
        self.is_unwinding = compensation in ("running", "blocked")
        self.is_blocked = compensation == "blocked"
        self.is_past_pivot = bool(run.ledger.pivots) or run.origin.past_pivot

    def calls(self) -> list[Record]:
        """A function's calls that have ended, on the current path and in that order."""
        progress = self._run.progress
        if not isinstance(progress, CallProgress):
            return []
        return [call for slot in progress.ended if (call := progress.calls[slot]).kind == "step"]

    def completed_steps(self) -> list[StepOutline]:
        """On the current path, latest first."""
        if self.outline.is_function:
            places = [call.step for call in reversed(self.calls()) if call.result is not None]
        else:
            places = [mark.step for _, mark in self._run.history.path() if mark.step >= 0]
        return [self.outline.steps[place] for place in places]

    def targets(self) -> tuple[int | str, ...]:
        """Where a rewind can go back to, latest first."""
        if not self.outline.is_function:
            return (*dict.fromkeys(step.target for step in self.completed_steps()), "start")
        kept = (c.slot for c in reversed(self.calls()) if c.result is not None and not c.undone_by)
        return (*kept, "start")

    def waits(self) -> list[Wait]:
        steps = self.outline.steps
        return [
            Wait((self.id, visit.id), steps[visit.index], visit.timer is not None)
            for visit in (() if self.outcome else self._run.visits.values())
            if steps[visit.index].is_wait
        ]


def calls_of_earlier_rounds(events: list[Event]) -> Iterator[tuple[Record, int]]:
    """Each with its round."""
    saga = WorkflowAggregate.blank(events[0].originator_id)
    for event in events:
        if isinstance(event, WorkflowRestarted):
            yield from ((call, saga.run.round) for call in RunView(saga.run).calls())
        saga.apply(event)


def undos_still_needed(saga: WorkflowAggregate) -> list[tuple[str, Effect]]:
    """By their stored names. After an upgrade, some may be those of the definition before."""
    return [(e.terms.undo.handler, e) for e in _not_undone(saga.run) if e.terms.undo]


def states_still_needed(saga: WorkflowAggregate) -> list[State]:
    """The current one, and those that undos would get."""
    run = saga.run
    undoable = [e for e in _not_undone(run) if e.terms.undo and e.remedy == "undo"]
    # The items of one group share a snapshot.
    distinct = {e.visit if e.site.role == "item" else e.id: e for e in undoable}
    return (
        [run.history.state, *map(saga.snapshot_of, distinct.values())] if run.history.marks else []
    )


def _not_undone(run: Run) -> list[Effect]:
    effects = run.ledger.effects.values()
    return [e for e in effects if e.stands and e.fate not in ("skipped", "resolved")]

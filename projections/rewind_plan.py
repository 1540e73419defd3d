"""What a rewind would do."""

from dataclasses import dataclass
from typing import Any

from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.rewind import Rewind, at_stake
from sagafold.domain.fold.ledger import Entry
from sagafold.domain.fold.run import Execution
from sagafold.domain.state import decode_state
from sagafold.projections.diff import StateDiff, diff
from sagafold.projections.effects import Effect, effect_of


@dataclass(frozen=True)
class RewindPlan:
    to_step: int | None
    """None for "start"."""
    position: int
    """The target's place in the timeline."""
    state: dict[str, Any]
    state_diff: StateDiff
    """From the state now to the restored one."""
    steps_to_rerun: list[str]
    compensate: bool | None
    needs_decision: bool
    """The rewind would be refused until `compensate=` is given."""
    undone: list[Effect]
    """In the order of their undos."""
    left_standing: list[Effect]
    host_aggregates: list[str]
    """Saved after the target. A rewind does not revert them."""


def _will_report(execution: Execution) -> bool:
    return bool(execution.running or execution.repeat or execution.child)


def _may_take_effect(execution: Execution) -> bool:
    """Between attempts too, unless the ledger already lists it or never will."""
    unlisted = execution.entry is None and execution.is_listed_in_doubt
    return _will_report(execution) or (execution.doubt and unlisted)


def _is_undoable(source: Entry | Execution) -> bool:
    if isinstance(source, Execution) and not _will_report(source):
        return source.undo is not None and source.undo.if_uncertain
    return bool(source.undo or source.child)


def plan_of(saga: WorkflowAggregate, rewind: Rewind, compensate: bool | None) -> RewindPlan:
    run = saga.run
    mark, plan, ledger = run.history.marks[rewind.mark], rewind.upgrade or run.plan, run.ledger
    restored = run.history.state_at(rewind.mark) | rewind.patch
    jump = plan.index_from(run.plan, mark.jump)
    after = ledger.entries[mark.entries :]
    running = {e.id: e for e in run.executions.values() if _may_take_effect(e)}
    entered = [
        e
        for e in after
        if e.is_open and not e.covered and e.role != "hook" and e.execution not in running
    ]
    affected: list[Entry | Execution] = [*reversed(running.values()), *reversed(entered)]
    undone = [e for e in affected if compensate and _is_undoable(e)]
    left = [e for e in affected if not (compensate and _is_undoable(e))]
    return RewindPlan(
        to_step=mark.step if mark.anchor else None,
        position=mark.version,
        state=decode_state(restored),
        state_diff=diff(run.history.state, restored),
        steps_to_rerun=[s.name for s in plan.steps[mark.step + 1 if jump is None else jump :]],
        compensate=compensate,
        needs_decision=compensate is None and bool(at_stake(run, rewind)),
        undone=[effect_of(saga, source) for source in undone],
        left_standing=[effect_of(saga, source) for source in left],
        host_aggregates=list(dict.fromkeys(saved for entry in after for saved in entry.saved)),
    )

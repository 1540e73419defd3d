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


def plan_of(saga: WorkflowAggregate, rewind: Rewind, compensate: bool | None) -> RewindPlan:
    run = saga.run
    mark, plan, ledger = run.history.marks[rewind.mark], rewind.upgrade or run.plan, run.ledger
    restored = run.history.state_at(rewind.mark) | rewind.patch
    jump = plan.index_from(run.plan, mark.jump)
    after = ledger.entries[mark.entries :]
    running = [e for e in run.executions.values() if e.running or e.repeat or e.child]
    entered = [e for e in after if e.is_open and not e.covered and e.role != "hook"]
    affected: list[Entry | Execution] = [*reversed(running), *reversed(entered)]
    undone = [e for e in affected if compensate and (e.undo or e.child)]
    left = [e for e in affected if not (compensate and (e.undo or e.child))]
    return RewindPlan(
        to_step=mark.step if mark.anchor else None,
        position=mark.version,
        state=decode_state(restored),
        state_diff=diff(run.history.state, restored),
        steps_to_rerun=[s.name for s in plan.steps[mark.step + 1 if jump is None else jump :]],
        compensate=compensate,
        needs_decision=compensate is None and bool(at_stake(run, rewind.mark)),
        undone=[effect_of(saga, source) for source in undone],
        left_standing=[effect_of(saga, source) for source in left],
        host_aggregates=list(dict.fromkeys(saved for entry in after for saved in entry.saved)),
    )

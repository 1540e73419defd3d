"""What a command does to a run, found by giving it the command in memory."""

from dataclasses import dataclass, replace
from uuid import UUID

from sagafold.api.command import Command, Preview, Setting
from sagafold.domain import events as ev
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.gate import Verdict
from sagafold.domain.run import Run, Status
from sagafold.projections.batches import Standpoint
from sagafold.projections.effects import Effect
from sagafold.projections.rewind_plan import RewindPlan, effects_judged


@dataclass(frozen=True)
class CommandPlan:
    command: str
    workflow_id: UUID
    version: int
    """The version that was planned on. As `expected_version`, it gets this plan or a refusal."""
    before: Standpoint
    changes: bool
    """False if the command would record nothing."""
    status: Status
    """The status that it would leave: for a fork, that of the new run."""
    undos: list[str]
    """The steps whose effects would then be owed an undo, in the order of those undos."""
    left_standing: list[str]
    repeated: list[str]
    """Those left standing whose steps would run again under new keys."""
    resolved: list[str]
    decisions: list[Effect]
    """The command would be refused until the caller has chosen for each of these."""
    rewind: RewindPlan | None
    """The details of going back."""


def rehearse(
    command: Command, saga: WorkflowAggregate, setting: Setting, *, may_ask: bool = False
) -> CommandPlan:
    """Give the command, and describe what came of it. To commit that is up to the caller.

    With `may_ask`, a decision that is missing is shown in the plan, and not raised.
    """
    run, version, before = saga.run, saga.version, standpoint_of(saga.run)
    preview = Preview([]) if run.inert else command.preview(saga, setting)
    if may_ask and any(stake.verdict == "undecided" for stake in preview.stakes):
        command.require_version(run)
        return outcome_of(command, saga, before, preview)
    left = command.apply(saga, setting)
    plan = outcome_of(command, left, before, preview)
    return plan if left is saga else replace(plan, workflow_id=saga.id, version=version)


def standpoint_of(run: Run) -> Standpoint:
    return Standpoint(run.plan.name, run.status.value, run.step_name)


def outcome_of(
    command: Command, saga: WorkflowAggregate, before: Standpoint, preview: Preview | None = None
) -> CommandPlan:
    """What the run's uncommitted events come to."""
    ledger, events = saga.run.ledger, saga.pending_events
    stakes, rewind = preview or Preview([])

    def steps(*verdicts: Verdict) -> list[str]:
        return [stake.effect.site.name for stake in stakes if stake.verdict in verdicts]

    resolved = [
        event.site if isinstance(event, ev.ResolvedInChild) else ledger[event.effect].site.name
        for event in events
        if isinstance(event, ev.EffectResolved | ev.ResolvedInChild)
    ]
    return CommandPlan(
        command=command.verb,
        workflow_id=saga.id,
        version=saga.version - len(events),
        before=before,
        changes=bool(events),
        status=saga.run.status,
        undos=steps("undone"),
        left_standing=steps("same key", "repeated", "left", "undecided"),
        repeated=steps("repeated", "undecided"),
        resolved=resolved,
        decisions=effects_judged(stakes, "undecided"),
        rewind=rewind,
    )

"""Commands on one workflow. Each typed call only makes a command, and returns the status left."""

from collections.abc import Mapping
from typing import Any, Unpack
from uuid import UUID

from sagafold.api import commands, joining
from sagafold.api.arguments import CommandOptions, WorkflowId, optional_flag, run_id_of
from sagafold.api.command import Command, Setting, require_command
from sagafold.api.parts import Parts
from sagafold.api.plans import CommandPlan, rehearse
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.commands import require_live
from sagafold.domain.decide.due import due
from sagafold.domain.errors import DecisionRequired, InvalidArgument, WorkflowNotFound
from sagafold.domain.events import Resolution
from sagafold.domain.ports import Transaction
from sagafold.functions.requests import refuse_in_body
from sagafold.projections.rewind_plan import RewindPlan, effects_judged
from sagafold.projections.status import WorkflowStatus, status_of
from sagafold.worker import delivery


class RepeatOptions(CommandOptions, total=False):
    compensate: bool | None
    repeat: list[str] | None


class TargetOptions(RepeatOptions, total=False):
    position: int | None
    before: str | None
    result: Any
    patch: Mapping[str, Any] | None
    upgrade: bool


class RewindOptions(TargetOptions, total=False):
    replay_signals: bool
    force: bool


def execute(parts: Parts, workflow_id: WorkflowId, command: Command) -> WorkflowStatus:
    """Give a command to a run. Returns the status that it left, or for a fork the new run's."""
    require_command(command)
    refuse_in_body(command.verb)
    run_id, by = run_id_of(workflow_id), command.signature(parts.user)

    def decide(saga: WorkflowAggregate, transaction: Transaction) -> WorkflowAggregate:
        return command.apply(saga, Setting(transaction, parts.registry, by, parts.new_id))

    try:
        saga = delivery.change(parts.runs, run_id, decide)
    except DecisionRequired as refusal:
        refusal.choices = tuple(effects_judged(list(refusal.choices), "undecided"))
        raise
    # Reading the store again could fail, and the command has already been recorded.
    return parts.keep(saga, status_of(saga, due(saga.run), []))


def plan(parts: Parts, workflow_id: WorkflowId, command: Command) -> CommandPlan:
    """What `execute` would do. It changes nothing, and is refused as `execute` would be."""
    require_command(command)
    return rehearse(command, *_read(parts, workflow_id, command), may_ask=True)


def _read(
    parts: Parts, workflow_id: WorkflowId, command: Command
) -> tuple[WorkflowAggregate, Setting]:
    """The run, in a transaction that is never committed."""
    saga, transaction = parts.load(workflow_id), parts.runs.begin()
    transaction.add(saga)
    return saga, Setting(transaction, parts.registry, command.signature(parts.user))


def cancel_workflow(
    parts: Parts, workflow_id: WorkflowId, *, force: bool = False, **options: Unpack[CommandOptions]
) -> WorkflowStatus:
    """Stop the workflow and undo what it did. A completed one needs `force`."""
    return execute(parts, workflow_id, commands.Cancel(force=force, **options))


def retry_workflow(
    parts: Parts, workflow_id: WorkflowId, **options: Unpack[RepeatOptions]
) -> WorkflowStatus:
    """Resume a failed workflow at the step that failed, with fresh attempts."""
    return execute(parts, workflow_id, commands.Retry(**options))


def pause_workflow(
    parts: Parts, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
) -> WorkflowStatus:
    """Start no new steps. Results, signals and undos go on."""
    return execute(parts, workflow_id, commands.Pause(**options))


def resume_workflow(
    parts: Parts, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
) -> WorkflowStatus:
    """Let a paused workflow go on."""
    return execute(parts, workflow_id, commands.Resume(**options))


def signal(
    parts: Parts,
    workflow_id: WorkflowId,
    name: str,
    payload: Any = None,
    *,
    connection: object = None,
    early: bool = False,
    **options: Unpack[CommandOptions],
) -> WorkflowStatus | None:
    """Send a signal. It is kept until a wait takes it or, if `early`, until its run exists.

    With a `connection`, it commits or rolls back with that connection's transaction. There is no
    status to return then, nor for a run that does not exist.
    """
    run_id, command = run_id_of(workflow_id), commands.Signal(name=name, payload=payload, **options)
    is_deferred = optional_flag(early, "early") or connection is not None
    if is_deferred and command.expected_version is not None:
        raise InvalidArgument("expected_version= cannot be kept with connection= or early=")
    if connection is not None:
        joining.signal(parts, connection, run_id, command, early=early)
        return None
    try:
        return execute(parts, run_id, command)
    except WorkflowNotFound:
        if not early:
            raise
    joining.keep_early(parts, run_id, command)
    return None


def approve(
    parts: Parts,
    workflow_id: WorkflowId,
    name: str | None = None,
    **options: Unpack[CommandOptions],
) -> WorkflowStatus:
    """Answer a `wait_for_approval` with yes. `actor` is recorded as who decided."""
    return execute(parts, workflow_id, commands.Approve(name=name, **options))


def reject(
    parts: Parts,
    workflow_id: WorkflowId,
    name: str | None = None,
    **options: Unpack[CommandOptions],
) -> WorkflowStatus:
    """Answer a `wait_for_approval` with no. `actor` is recorded as who decided."""
    return execute(parts, workflow_id, commands.Reject(name=name, **options))


def retry_compensation(
    parts: Parts, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
) -> WorkflowStatus:
    """Give a blocked undo fresh attempts."""
    return execute(parts, workflow_id, commands.RetryCompensation(**options))


def skip_compensation(
    parts: Parts, workflow_id: WorkflowId, **options: Unpack[CommandOptions]
) -> WorkflowStatus:
    """Give up on what the unwinding waits for: an undo, or a hung step."""
    return execute(parts, workflow_id, commands.SkipCompensation(**options))


def resolve(
    parts: Parts,
    workflow_id: WorkflowId,
    key: str,
    *,
    outcome: Resolution | None = None,
    result: Any = None,
    **options: Unpack[CommandOptions],
) -> WorkflowStatus:
    """Say what became of an effect, or dismiss a signal.

    A `result` for a child's entry in its parent is for the child's one open effect.
    """
    return execute(
        parts, workflow_id, commands.Resolve(key=key, outcome=outcome, result=result, **options)
    )


def rewind_workflow(
    parts: Parts,
    workflow_id: WorkflowId,
    to_step: int | str | None = None,
    **options: Unpack[RewindOptions],
) -> WorkflowStatus:
    """Go back to just after a step, or to "start", and run on from there.

    `replay_signals` leaves out the signals of waits that have been undone. A child that runs again
    may keep its id. Effects that a rewind kept in it are then undone with its new ones.
    """
    return execute(parts, workflow_id, commands.Rewind(to_step=to_step, **options))


def plan_rewind(
    parts: Parts,
    workflow_id: WorkflowId,
    to_step: int | str | None = None,
    **options: Unpack[RewindOptions],
) -> RewindPlan:
    """What `rewind_workflow` would do with these arguments. It changes nothing."""
    command = commands.Rewind(to_step=to_step, **options)
    saga, setting = _read(parts, workflow_id, command)
    require_live(saga.run)
    command.require_version(saga.run)
    details = command.preview(saga, setting).rewind
    assert details
    return details


def fork_workflow(
    parts: Parts,
    workflow_id: WorkflowId,
    to_step: int | str | None = None,
    **options: Unpack[TargetOptions],
) -> UUID:
    """Start a new workflow from the state just after a step. The original goes on as it was.

    A fork from after a pivot is past it too. A fork of a child also rests on what the parent did
    before that child.
    """
    return execute(parts, workflow_id, commands.Fork(to_step=to_step, **options)).workflow_id

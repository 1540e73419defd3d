"""Commands that steer one workflow. They only record: a worker runs whatever follows."""

from collections.abc import Callable
from typing import Annotated

import typer

from sagafold.cli.shared import (
    Actor,
    ExpectedVersion,
    Id,
    IdempotencyKey,
    Patch,
    Position,
    Reason,
    StepArgument,
    Upgrade,
    command,
    open_engine,
    parse_json,
    parse_object,
    parse_step,
    print_new_id,
    print_outcome,
    resolve_id,
    signed,
    warn,
)
from sagafold.engine import Engine
from sagafold.projections.status import WorkflowStatus

Call = Callable[..., WorkflowStatus]


def _plain_command(name: str, call: Call, done: str, summary: str) -> None:
    def steer(
        workflow: Id,
        actor: Actor = None,
        reason: Reason = None,
        expected_version: ExpectedVersion = None,
        idempotency_key: IdempotencyKey = None,
    ) -> None:
        options = signed(actor, reason, expected_version, idempotency_key)
        print_outcome(done, call(open_engine(), resolve_id(workflow), **options))

    steer.__doc__ = summary
    command(name, "Steer")(steer)


def _decision_command(name: str, call: Call, done: str, summary: str) -> None:
    def decide(
        workflow: Id,
        actor: Annotated[str, typer.Option("--actor", help="Who decides.")],
        approval: Annotated[
            str, typer.Argument(metavar="NAME", help="The signal that the approval waits for.")
        ] = "approval",
        reason: Reason = None,
        expected_version: ExpectedVersion = None,
        idempotency_key: IdempotencyKey = None,
    ) -> None:
        options = signed(actor, reason, expected_version, idempotency_key)
        status = call(open_engine(), resolve_id(workflow), approval, **options)
        _report_signal(done, approval, status)

    decide.__doc__ = summary
    command(name, "Steer")(decide)


def _report_signal(done: str, name: str, status: WorkflowStatus) -> None:
    print_outcome(done, status)
    if name not in status.waiting_for:
        awaited = f" (it waits for {', '.join(status.waiting_for)})" if status.waiting_for else ""
        warn(f"note: it is not waiting for {name!r} now{awaited}; the signal is kept until it does")


_plain_command(
    "pause",
    Engine.pause_workflow,
    "paused",
    "Start no new steps. Results, signals and undos go on.",
)
_plain_command("resume", Engine.resume_workflow, "resumed", "Let a paused workflow go on.")


@command("signal", "Steer")
def signal(
    workflow: Id,
    name: Annotated[str, typer.Argument(metavar="NAME", help="The signal's name.")],
    payload: Annotated[
        str | None,
        typer.Argument(metavar="PAYLOAD", help="JSON text, @file, or - for standard input."),
    ] = None,
    actor: Actor = None,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Send a signal. It is kept until a wait takes it."""
    options = signed(actor, reason, expected_version, idempotency_key)
    value = parse_json(payload, "the payload")
    status = open_engine().signal(resolve_id(workflow), name, value, **options)
    _report_signal("signalled", name, status)


_decision_command("approve", Engine.approve, "approved", "Answer a wait for approval with yes.")
_decision_command("reject", Engine.reject, "rejected", "Answer a wait for approval with no.")


@command("fork", "Steer")
def fork(
    workflow: Id,
    step: StepArgument = None,
    position: Position = None,
    patch: Patch = None,
    upgrade: Upgrade = False,
    actor: Actor = None,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Start a new workflow from the state just after a step, and print its id."""
    changes = parse_object(patch, "--patch")
    print_new_id(
        open_engine().fork_workflow(
            resolve_id(workflow),
            parse_step(step),
            position=position,
            patch=changes,
            upgrade=upgrade,
            **signed(actor, reason, expected_version, idempotency_key),
        )
    )


_plain_command(
    "retry-compensation",
    Engine.retry_compensation,
    "retried the undo of",
    "Give a blocked undo fresh attempts.",
)
_plain_command(
    "skip-compensation",
    Engine.skip_compensation,
    "skipped what held up",
    "Give up on what an unwinding waits for: a failed undo, or a hung step.",
)

"""Commands that steer one workflow."""

from sagafold.cli.shared import (
    Actor,
    ExpectedVersion,
    Id,
    IdempotencyKey,
    Reason,
    command,
    open_engine,
    print_outcome,
    resolve_id,
    signed,
)


@command("pause", "Steer")
def pause(
    workflow: Id,
    actor: Actor = None,
    reason: Reason = None,
    expected_version: ExpectedVersion = None,
    idempotency_key: IdempotencyKey = None,
) -> None:
    """Start no new steps. Results, signals and undos go on."""
    options = signed(actor, reason, expected_version, idempotency_key)
    print_outcome("paused", open_engine().pause_workflow(resolve_id(workflow), **options))

"""Commands on many workflows at once."""

from collections.abc import Callable, Iterable, Mapping
from typing import Any, Literal, Unpack

from sagafold.api import commands
from sagafold.api.arguments import Signed, check_limit, optional_flag, optional_name, signature
from sagafold.api.batch import Batch, OnProgress
from sagafold.api.command import Command, require_command
from sagafold.api.filters import workflow_name
from sagafold.api.parts import Parts
from sagafold.api.selection import Selecting, selection_of
from sagafold.domain.checks import check_options
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.operations import HOLDS_STREAM, change_hold, holds_in
from sagafold.functions.requests import refuse_in_body
from sagafold.infrastructure.operations import record, set_holds
from sagafold.infrastructure.transaction import Transaction
from sagafold.projections.batches import BatchReport, Hold


class BulkOptions(Selecting, total=False):
    limit: int | None
    """Repair at most this many, oldest first."""
    dry_run: bool
    """Return the plan, and change nothing."""
    confirm: Callable[[BatchReport], bool] | None
    """Is shown the plan. Unless it returns True, the call is a dry run."""
    progress: OnProgress | None
    """Is told, after each commit, how many of how many runs have been dealt with."""


class BatchOptions(BulkOptions, total=False):
    actor: str | None
    reason: str | None
    batch: str | None
    """One batch never repairs a run twice. Left out, a repeated command finds its own."""


def execute_many(parts: Parts, command: Command, **options: Unpack[BulkOptions]) -> BatchReport:
    """Give a command to each run that passes the filters, as one batch that can be resumed."""
    require_command(command)
    refuse_in_body(command.verb)
    check_options(options, BulkOptions, "a bulk command", InvalidArgument)
    command, selection = command.in_bulk(selection_of(options))
    limit, confirm = options.get("limit"), options.get("confirm")
    dry_run = optional_flag(options.get("dry_run"), "dry_run")
    optional_name(command.batch, "a batch's name")
    for name in ("confirm", "progress"):
        if (given := options.get(name)) is not None and not callable(given):
            raise InvalidArgument(f"{name} must be a function, not {given!r:.80}")
    batch = Batch(parts, command, selection)
    plan = batch.plan(None if limit is None else check_limit(limit))
    if dry_run or (confirm and confirm(plan) is not True):
        return plan
    return batch.apply(plan, options.get("progress"))


def _repair(
    parts: Parts, kind: type[Command], options: Mapping[str, Any], **own: Any
) -> BatchReport:
    """Whatever of `options` does not choose runs, or pace the batch, is the command's."""
    bulk = {name: options[name] for name in options.keys() & BulkOptions.__optional_keys__}
    own |= {name: value for name, value in options.items() if name not in bulk}
    return execute_many(parts, kind(**own), **bulk)


def retry_workflows(
    parts: Parts,
    *,
    compensate: Literal[False] | None = None,
    repeat: Iterable[str] | None = None,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """`retry_workflow` for each failed run that passes the filters."""
    return _repair(parts, commands.Retry, options, compensate=compensate, repeat=repeat)


def cancel_workflows(
    parts: Parts, *, force: bool = False, **options: Unpack[BatchOptions]
) -> BatchReport:
    """`cancel_workflow` for each. Completed runs must be asked for by `status` or `ids`."""
    return _repair(parts, commands.Cancel, options, force=force)


def rewind_workflows(
    parts: Parts,
    to_step: int | str | None = None,
    *,
    before: str | None = None,
    result: Any = ...,
    compensate: bool | None = None,
    repeat: Iterable[str] | None = None,
    replay_signals: bool = False,
    force: bool = False,
    patch: Mapping[str, Any] | None = None,
    upgrade: bool = False,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """`rewind_workflow` for each run that passes the filters."""
    how = {"compensate": compensate, "force": force, "patch": patch, "upgrade": upgrade}
    return _repair(
        parts,
        commands.Rewind,
        options,
        to_step=to_step,
        before=before,
        **({} if result is ... else {"result": result}),
        repeat=repeat,
        replay_signals=replay_signals,
        **how,
    )


def resolve_workflows(
    parts: Parts,
    *,
    effect: str | None = None,
    outcome: Literal["absent", "reversed"] | None = None,
    **options: Unpack[BatchOptions],
) -> BatchReport:
    """Close the unresolved effects of each run, or only those of the step named `effect`.

    With `blocked=True` or `left_standing=True`, those are the effects that it closes.
    """
    return _repair(parts, commands.Resolve, options, effect=effect, outcome=outcome)


def hold(parts: Parts, name: str | Defined, **options: Unpack[Signed]) -> bool:
    """Start no new steps in any run of a workflow, present or future. False if it was held."""
    return _change_hold(parts, name, True, options)


def release(parts: Parts, name: str | Defined, **options: Unpack[Signed]) -> bool:
    """Lift a hold. False if there was none."""
    return _change_hold(parts, name, False, options)


def holds(parts: Parts) -> list[Hold]:
    held = holds_in(parts.runs.events(HOLDS_STREAM)).values()
    return [Hold(each.workflow, each.timestamp, each.actor, each.reason) for each in held]


def _change_hold(parts: Parts, name: str | Defined, held: bool, options: Signed) -> bool:
    verb = "hold" if held else "release"
    refuse_in_body(verb)
    check_options(options, Signed, verb, InvalidArgument)
    workflow, by = workflow_name(name), signature(options, parts.user)

    def decide(transaction: Transaction) -> bool:
        past = list(parts.runs.events(HOLDS_STREAM))
        if event := change_hold(past, workflow, held, by):
            record(parts.runs, transaction, HOLDS_STREAM, event)
            past.append(event)
        set_holds(parts.store, holds_in(past))
        return event is not None

    return parts.runs.exclusively(decide)

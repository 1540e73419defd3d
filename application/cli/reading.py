"""Commands that read one workflow."""

from typing import Annotated

import typer

from sagafold.api.parsing import parse_step
from sagafold.cli.app import command
from sagafold.cli.invocation import command_line, open_engine
from sagafold.cli.options import Id, Position, StepArgument, resolve_id
from sagafold.cli.output import (
    Styled,
    coloured,
    fields_of,
    literal,
    print_fields,
    print_json,
    print_table,
    say,
    short,
    text_of,
    to_json,
    wants_json,
)
from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.tags import labels_of
from sagafold.projections.diff import StateDiff
from sagafold.projections.effects import Effect
from sagafold.projections.status import WorkflowStatus
from sagafold.projections.timeline import TimelineEntry

_VALUE_WIDTH = 100
_CHANGE_WIDTH = 40
_RESULT_WIDTH = 1000


@command("status", "Read")
def status(workflow: Id) -> None:
    """Show where a workflow stands, and its state."""
    history = open_engine().workflow_history(resolve_id(workflow))
    found, run = history.status(), history.saga.run
    result = values.decode(run.result) if run.result and found.status == "completed" else None
    if wants_json():
        print_json(fields_of(found) | ({"result": result} if run.plan.body else {}))
        return
    summary = _summary(found)
    summary["result"] = None if result is None else literal(result, _RESULT_WIDTH)
    print_fields(summary)
    if found.state:
        say()
        rows = [(key, literal(value, _VALUE_WIDTH)) for key, value in found.state.items()]
        print_table(["state", "value"], rows)
    if found.unresolved:
        say()
        rows = [(step_of(effect), f"{effect.key}  {effect.note}") for effect in found.unresolved]
        print_table(["unresolved", "key"], rows)
    if found.unread_signals:
        say()
        rows = [(each.name, f"{each.key}  {each.problem or ''}") for each in found.unread_signals]
        print_table(["unread signal", "key"], rows)
    for each in found.attention:
        say()
        say(f"needs attention: {each.message}")
        say(f"  {each.advice}")
    if ways := _ways_on(found):
        say()
        for words in ways:
            say(f"  {command_line(words[0], short(found.workflow_id), *words[1:])}")


def _summary(found: WorkflowStatus) -> dict[str, object]:
    version = f" (version {found.definition_version})" if found.definition_version else ""
    place = f"{found.current_step} ({found.current_step_name}), of {found.total_steps}"
    return {
        "id": found.workflow_id,
        "workflow": found.name + version,
        "status": coloured(found.status),
        "history": found.inert,
        "step": place if found.current_step_name and found.total_steps else found.current_step_name,
        "round": found.round if found.round > 1 else None,
        "error": found.error_message,
        "failed at": found.failed_at,
        "queued behind" if found.queued_behind else "waiting for": found.waiting_for,
        "waiting for limit": found.waiting_for_limits,
        "no worker has": found.missing_handlers,
        "wakes at": found.wakes_at,
        "deadline": found.deadline,
        "compensation": None if found.compensation == "none" else coloured(found.compensation),
        "undo error": found.compensation_error,
        "to undo" if found.compensation in ("running", "blocked") else "can undo": _first(
            found.pending_compensations
        ),
        "cost": found.cost or None,
        "queue": f"{found.queue}, priority {found.priority}" if found.priority else found.queue,
        "tags": labels_of(found.tags),
        "exclusive key": found.exclusive,
        "parent": found.parent,
        "forked from": found.forked_from,
        "started": found.created_at,
        "updated": found.updated_at,
        "version": found.version,
    }


def _first(names: list[str], most: int = 10) -> list[str]:
    return names if len(names) <= most else [*names[:most], f"and {len(names) - most:,} more"]


def _ways_on(found: WorkflowStatus) -> list[list[str]]:
    """The commands that would move a stuck workflow."""
    if found.inert:
        return []
    if found.compensation == "blocked":
        return [["retry-compensation"], ["skip-compensation", "--reason", "WHY"]]
    return [["resume"]] if found.status == "paused" else []


@command("timeline", "Read")
def timeline(
    workflow: Id,
    states: Annotated[
        bool, typer.Option("--states", help="Also give the whole state after each event.")
    ] = False,
) -> None:
    """List a workflow's events, oldest first, with what rewinds abandoned."""
    entries = open_engine().workflow_timeline(resolve_id(workflow))
    if wants_json():
        print_json([_timeline_record(entry, states) for entry in entries])
        return
    print_table(
        ["#", "at", "event", "step", "took", "details"],
        [_timeline_row(entry, states) for entry in entries],
    )


@command("watch", "Read")
def watch(
    workflow: Id,
    after: Annotated[int, typer.Option(help="Begin after this position of its timeline.")] = 0,
) -> None:
    """Print a workflow's events as they happen, until it ends. With --json, one object a line."""
    for entry in open_engine().watch(resolve_id(workflow), after):
        if wants_json():
            print(to_json(_timeline_record(entry, False)), flush=True)
        else:
            print("  ".join(filter(None, map(text_of, _timeline_row(entry, False)))), flush=True)


def _timeline_record(entry: TimelineEntry, states: bool) -> dict[str, object]:
    also = ["at", "actor", "reason", "error", "progress", "state_diff"]
    also += ["arguments", "result"] if entry.plan.body else []
    return fields_of(entry, *also, *(["state_after"] if states else []))


def _timeline_row(entry: TimelineEntry, states: bool) -> list[object]:
    record = entry.record
    details: list[object] = [
        entry.abandoned and f"[abandoned by {entry.abandoned_by}]",
        isinstance(record, ev.SignalReceived | ev.SignalConsumed) and record.name,
        (entry.attempt or 0) > 1 and f"attempt {entry.attempt}",
        entry.error,
        *call_details(entry.arguments, entry.result),
        isinstance(record, ev.ProgressRecorded) and literal(entry.progress, _VALUE_WIDTH),
        entry.actor and f"by {entry.actor}",
        entry.reason and f"({entry.reason})",
        literal(entry.state_after) if states else _changes(entry.state_diff),
    ]
    detail = " ".join(str(piece) for piece in details if piece)
    cells = [entry.position, entry.at, entry.event, step_of(entry), entry.duration, detail]
    style = "dim" if entry.abandoned else "red" if entry.error else ""
    return [Styled(cell, style) for cell in cells]


def _changes(diff: StateDiff) -> str:
    after = diff.added | {key: after for key, (_, after) in diff.changed.items()}
    return " ".join(_first(_assignments(after) + [f"-{key}" for key in diff.removed]))


def _assignments(given: dict[str, object]) -> list[str]:
    return [f"{key}={literal(value, _CHANGE_WIDTH)}" for key, value in given.items()]


def call_details(arguments: dict[str, object] | None, result: object) -> list[str]:
    """What a function's call was given and what it returned, as far as there is any."""
    given = [f"({', '.join(_first(_assignments(arguments)))})"] if arguments else []
    return given if result is None else [*given, f"-> {literal(result, _VALUE_WIDTH)}"]


def step_of(source: TimelineEntry | Effect) -> str:
    part = "" if source.part is None else f"[{source.part}]"
    return text_of(source.step) + part


@command("state-at", "Read")
def state_at(workflow: Id, step: StepArgument = None, position: Position = None) -> None:
    """Print the state as it was just after a step, as JSON."""
    workflow_id = resolve_id(workflow)
    print_json(open_engine().workflow_state_at(workflow_id, parse_step(step), position=position))

"""The command for schedules."""

from enum import StrEnum
from typing import Annotated
from uuid import UUID

import typer

from sagafold.api.arguments import Attributed
from sagafold.api.parsing import parse_time
from sagafold.cli.app import command
from sagafold.cli.invocation import open_engine
from sagafold.cli.options import Actor, Reason
from sagafold.cli.output import (
    Styled,
    print_json,
    print_new_id,
    print_table,
    say,
    short,
    text_of,
    wants_json,
    warn,
)
from sagafold.domain.errors import InvalidArgument
from sagafold.projections.schedules import ScheduleStatus


class Action(StrEnum):
    LIST = "list"
    TICKS = "ticks"
    PAUSE = "pause"
    RESUME = "resume"
    TRIGGER = "trigger"
    BACKFILL = "backfill"
    REMOVE = "remove"


@command("schedules", "Run", reads=lambda given: given["action"] in ("list", "ticks"))
def schedules(
    action: Annotated[Action, typer.Argument(help="What to do.")] = Action.LIST,
    name: Annotated[str | None, typer.Argument(metavar="NAME", help="The schedule.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="Backfill from.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Backfill before.")] = None,
    limit: Annotated[int, typer.Option(help="How many ticks to show.")] = 50,
    actor: Actor = None,
    reason: Reason = None,
) -> None:
    """List schedules or their ticks, and pause, resume, trigger, backfill or remove one."""
    if (name is None) != (action is Action.LIST):
        raise InvalidArgument(f"{action} takes {'a' if name is None else 'no'} schedule's name")
    if action is not Action.BACKFILL and (since or until):
        raise InvalidArgument("--since and --until go with backfill")
    engine = open_engine()
    by: Attributed = {"actor": actor, "reason": reason}
    if name is None:
        _print_schedules(engine.schedules())
    elif action is Action.TICKS:
        _print_ticks(name, limit)
    elif action is Action.TRIGGER:
        print_new_id(engine.trigger_schedule(name, **by))
        _warn_if_waiting(name)
    elif action is Action.BACKFILL:
        first, end = parse_time(since, "--since"), parse_time(until, "--until")
        if first is None:
            raise InvalidArgument("backfill needs --since TIME")
        _print_backfilled(engine.backfill_schedule(name, first, end, **by))
        _warn_if_waiting(name)
    elif action is Action.REMOVE:
        engine.remove_schedule(name, **by)
        _print_change(name, "removed", True)
    elif action is Action.PAUSE:
        _print_change(name, "paused", engine.pause_schedule(name, **by))
    else:
        _print_change(name, "resumed", engine.resume_schedule(name, **by))


def _print_schedules(found: list[ScheduleStatus]) -> None:
    if wants_json():
        print_json(found)
    elif found:
        columns = ["name", "workflow", "when", "last tick", "last run", "next tick", "notes"]
        print_table(columns, map(_row, found))
    else:
        say("there are no schedules")


def _row(each: ScheduleStatus) -> list[object]:
    notes = {
        "paused": each.paused,
        "no live worker declares it": not each.workers,
        f"{each.requested:,} to start": each.requested,
        f"{each.skipped:,} skipped": each.skipped,
    }
    return [
        each.name,
        each.workflow,
        f"{each.cron} {each.tz}" if each.cron else f"every {each.every}",
        each.last_tick,
        each.last_run and short(each.last_run),
        each.next_tick,
        Styled([note for note, on in notes.items() if on], "" if each.workers else "red"),
    ]


def _print_ticks(name: str, limit: int) -> None:
    ticks = open_engine().schedule_ticks(name, limit=limit)
    if wants_json():
        print_json(ticks)
    elif ticks:
        rows = (
            [
                text_of(t.at) + (f" to {text_of(t.until)}" if t.until != t.at else ""),
                t.count or "many",
                t.outcome if t.workflow_id else f"skipped: {t.outcome}",
                t.workflow_id and short(t.workflow_id),
                "requested" if t.requested else None,
            ]
            for t in ticks
        )
        print_table(["tick", "count", "outcome", "run", "notes"], rows)
    else:
        say(f"{name} has not ticked yet")


def _print_backfilled(run_ids: list[UUID]) -> None:
    if wants_json():
        print_json({"workflow_ids": run_ids})
    else:
        say(f"ticks to backfill: {len(run_ids):,}")


def _warn_if_waiting(name: str) -> None:
    for each in open_engine().schedules():
        if each.name == name and each.requested and not each.workers:
            warn(f"warning: no live worker declares {name!r}, and nothing starts until one does")


def _print_change(name: str, done: str, changed: bool) -> None:
    if wants_json():
        print_json({"name": name, "changed": changed})
    else:
        say(f"{done} {name}" if changed else f"nothing changed: {name} was already {done}")

"""Commands that read many workflows."""

from typing import Annotated

import typer

from sagafold.api.filters import Filters
from sagafold.cli.app import command
from sagafold.cli.filters import listing_filters, spread
from sagafold.cli.invocation import open_engine
from sagafold.cli.output import (
    Styled,
    coloured,
    print_json,
    print_table,
    say,
    short,
    wants_json,
    warn,
)
from sagafold.projections.summary import WorkflowSummary

_COUNTS = ("runs", "attempts", "completed", "failures", "undone", "undo_failures")
_FIGURES = (*_COUNTS, "median", "p95", "longest")


@command("list", "Read")
@spread(filters=listing_filters)
def list_(
    filters: Filters,
    limit: Annotated[int, typer.Option("--limit", help="How many to show.")] = 50,
    cursor: Annotated[
        str | None, typer.Option("--cursor", help="Go on from where a page ended.")
    ] = None,
    only_ids: Annotated[
        bool, typer.Option("--only-ids", help="Print whole ids, one a line, for --ids.")
    ] = False,
) -> None:
    """List workflows, newest first."""
    engine = open_engine()
    page = engine.list_workflows(limit=limit, cursor=cursor, **filters)
    if wants_json():
        print_json(page)
    elif only_ids:
        for run in page:
            say(str(run.workflow_id))
    elif page:
        held = {hold.name for hold in engine.holds()}
        columns = ["id", "name", "status", "step", "dispatched", "notes"]
        print_table(columns, (_row(run, run.name in held) for run in page))
    else:
        say("no workflows match")
    if page.next_cursor:
        warn(f"there are more: raise --limit, or go on with --cursor {page.next_cursor}")


def _row(run: WorkflowSummary, held: bool) -> list[object]:
    notes = {
        "held": held and run.status not in ("completed", "cancelled") and not run.inert,
        "undo blocked": run.compensation == "blocked",
        "unwinding": run.compensation == "running",
        "unwound": run.compensation == "done" and run.status in ("failed", "cancelled"),
        f"{run.unresolved} unresolved": run.unresolved,
        f"{run.left_standing} left standing": run.left_standing,
        f"child of {short(run.parent or '')}": run.parent,
        f"{run.inert}": run.inert,
    }
    version = f" v{run.definition_version}" if run.definition_version else ""
    return [
        short(run.workflow_id),
        run.name + version,
        coloured(run.status),
        f"{run.current_step}/{run.total_steps} " * bool(run.total_steps)
        + (run.current_step_name or ""),
        run.created_at,
        Styled([note for note, on in notes.items() if on], "red" if run.needs_attention else ""),
    ]


@command("stats", "Read")
@spread(filters=listing_filters)
def stats(
    filters: Filters,
    limit: Annotated[int, typer.Option("--limit", help="How many of the newest runs.")] = 10_000,
) -> None:
    """Show attempts, failures, undos and durations for each step."""
    engine = open_engine()
    steps = engine.step_statistics(limit=limit, **filters)
    if wants_json():
        print_json(steps)
    elif steps:
        print_table(
            ["workflow", "step", *(figure.replace("_", " ") for figure in _FIGURES)],
            (
                [s.workflow, s.step + " (part)" * s.part, *(getattr(s, f) for f in _FIGURES)]
                for s in steps
            ),
        )
    else:
        say("no matching workflow has run a step")
    if engine.list_workflows(limit=limit, **filters).next_cursor:
        warn(f"these are the newest {limit:,} runs only; raise --limit for more")

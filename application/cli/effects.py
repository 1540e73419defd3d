"""The `effects` command: one workflow's ledger, or what is open in the whole store."""

import dataclasses
import sys
from collections.abc import Iterable, Iterator
from typing import Annotated

import typer

from sagafold.api.filters import Filters
from sagafold.cli.app import command
from sagafold.cli.filters import listing_filters, spread
from sagafold.cli.invocation import open_engine
from sagafold.cli.options import resolve_id
from sagafold.cli.output import coloured, literal, print_table, say, short, wants_json, warn
from sagafold.cli.reading import call_details, step_of
from sagafold.cli.records import Format, FormatOption, print_records
from sagafold.domain.errors import InvalidArgument
from sagafold.projections.effects import Effect

_PAGE = 5000


@command("effects", "Read")
@spread(filters=listing_filters)
def effects(
    filters: Filters,
    workflow: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="Left out, the open effects of every workflow."),
    ] = None,
    snapshots: Annotated[
        bool, typer.Option("--snapshots", help="Also give the state that each undo receives.")
    ] = False,
    form: FormatOption = Format.TABLE,
    limit: Annotated[
        int | None, typer.Option("--limit", help="Without an id: stop after this many.")
    ] = None,
    cursor: Annotated[
        str | None, typer.Option("--cursor", help="Go on from where --limit stopped.")
    ] = None,
) -> None:
    """List what a workflow has done to the world, or every effect that is still open."""
    if workflow is not None and any(v is not None for v in (limit, cursor, *filters.values())):
        raise InvalidArgument("give a workflow's id, or filters, --limit and --cursor; not both")
    found: Iterable[Effect]
    if workflow is None:
        found = _open_effects(filters, limit, cursor)
    else:
        found = open_engine().effects(resolve_id(workflow))
    if wants_json() or form is not Format.TABLE:
        fields = dataclasses.fields(Effect)
        columns = [field.name for field in fields if field.repr]
        print_records(
            form, found, [*columns, "started", "result", "arguments", *["snapshot"] * snapshots]
        )
    elif workflow is None:
        columns = ["id", "workflow", "step", "open", "outcome", "key", "notes"]
        rows = [_open_row(e, snapshots) for e in found]
        _print_rows(columns, rows, "no open effects")
    else:
        rows = [
            [step_of(e), coloured(e.fate), e.has_undo, e.key, _notes(e, snapshots)] for e in found
        ]
        _print_rows(["step", "fate", "undo", "key", "notes"], rows, "no effects")


def _open_effects(filters: Filters, limit: int | None, cursor: str | None) -> Iterator[Effect]:
    """The first page is read at once, so a bad filter is refused before anything is printed."""
    engine, size = open_engine(), _PAGE if limit is None else limit
    first = engine.list_effects(limit=size, cursor=cursor, **filters)

    def every_page() -> Iterator[Effect]:
        yield from (page := first)
        while page.next_cursor and limit is None:
            yield from (page := engine.list_effects(limit=size, cursor=page.next_cursor, **filters))
        if page.next_cursor:
            sys.stdout.flush()
            warn(f"there are more: raise --limit, or go on with --cursor {page.next_cursor}")

    return every_page()


def _print_rows(columns: list[str], rows: list[list[object]], if_none: str) -> None:
    if rows:
        print_table(columns, rows)
    else:
        say(if_none)


def _open_row(effect: Effect, snapshots: bool) -> list[object]:
    where = [short(effect.workflow_id), effect.workflow, step_of(effect)]
    return [
        *where,
        coloured(effect.open or ""),
        effect.outcome,
        effect.key,
        _notes(effect, snapshots),
    ]


def _notes(effect: Effect, snapshots: bool) -> list[object]:
    arguments = effect.arguments
    notes = [
        arguments is not None and " ".join(call_details(arguments, effect.result)),
        effect.pending and "about to be undone",
        effect.abandoned and "abandoned",
        effect.late and "came late",
        effect.open and effect.imported and "imported",
        effect.child and not effect.started and f"child {effect.child}",
        effect.started and f"started {', '.join(map(str, effect.started))}",
        effect.note,
        snapshots and literal(effect.snapshot),
    ]
    return [note for note in notes if note]

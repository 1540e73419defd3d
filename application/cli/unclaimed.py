"""The command for what has reached no run."""

from typing import Annotated

import typer

from sagafold.cli.app import command
from sagafold.cli.invocation import open_engine
from sagafold.cli.output import print_json, print_table, say, wants_json, warn
from sagafold.domain.errors import CommandRefused


@command("unclaimed", "Steer", reads=lambda given: not given["drop"])
def unclaimed(
    drop: Annotated[
        list[int] | None,
        typer.Option("--drop", metavar="NUMBER", help="Delete this one. It can be repeated."),
    ] = None,
    after: Annotated[int, typer.Option("--after", help="Go on from this number.")] = 0,
    limit: Annotated[int, typer.Option("--limit", help="How many to show.")] = 50,
) -> None:
    """List or drop early signals that no run has claimed."""
    if drop:
        _drop(set(drop))
        return
    found = open_engine().list_unclaimed(after=after, limit=limit)
    if wants_json():
        print_json(found)
    elif found:
        columns = ["number", "workflow", "kind", "name", "sent", "actor", "problem"]
        rows = ([u.id, u.workflow_id, u.kind, u.name, u.sent_at, u.actor, u.problem] for u in found)
        print_table(columns, rows)
    else:
        say("nothing is unclaimed")
    if len(found) == limit:
        warn(f"there may be more: raise --limit, or go on with --after {found[-1].id}")


def _drop(numbers: set[int]) -> None:
    dropped = open_engine().drop_unclaimed(numbers)
    if dropped < len(numbers):
        raise CommandRefused(
            f"dropped {dropped} of {len(numbers)}; the rest have been claimed, or do not exist"
        )
    if wants_json():
        print_json({"dropped": dropped})
    else:
        say(f"dropped {dropped}")

"""The command for monitors."""

from collections.abc import Iterator
from datetime import timedelta
from typing import Annotated

import typer

from sagafold.api.counting import Counts
from sagafold.cli.app import command
from sagafold.cli.invocation import command_line, open_engine
from sagafold.cli.options import parse_duration
from sagafold.cli.output import fields_of, print_json, print_table, say, text_of, wants_json
from sagafold.engine import Engine


@command("check", "Read")
def check(
    overdue: Annotated[
        str, typer.Option(metavar="DURATION", help="How long due work or a tick may wait.")
    ] = "5m",
) -> None:
    """Count the runs, and exit with 1 if anything needs attention."""
    longest, engine = parse_duration(overdue, "--overdue"), open_engine()
    found = engine.counts()
    problems = list(_problems(engine, found, longest))
    if wants_json():
        print_json({"ok": not problems, "problems": problems} | fields_of(found))
    else:
        rows = [(name, *each) for name, numbers in found.runs.items() for each in numbers.items()]
        if rows:
            print_table(["workflow", "status", "runs"], rows)
            say()
        say(f"open effects: {found.open_effects:,}; unclaimed signals: {found.unclaimed_signals:,}")
        for problem in problems or ["nothing needs attention"]:
            say(problem)
    if problems:
        raise typer.Exit(1)


def _problems(engine: Engine, found: Counts, longest: timedelta) -> Iterator[str]:
    for reason, number in found.attention.items():
        listing = command_line("list", "--attention-reason", reason)
        yield f"runs that need attention ({reason}): {number:,}; see `{listing}`"
    if number := found.undeliverable:
        yield f"undeliverable signals and dispatches: {number:,}; see `{command_line('unclaimed')}`"
    if found.oldest_due_age is not None and found.oldest_due_age > longest:
        yield f"due work has waited {text_of(found.oldest_due_age)} for a worker"
    for each in engine.schedules():
        if each.next_tick and engine.clock.now() - each.next_tick > longest:
            yield f"no worker has fired the tick of {each.name!r} at {text_of(each.next_tick)}"

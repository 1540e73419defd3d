"""Commands for audit and retention."""

import dataclasses
import sys
from datetime import timedelta
from functools import partial
from pathlib import Path
from typing import Annotated, Final

import typer

from sagafold.api.parsing import parse_tags, parse_time
from sagafold.audit.findings import Findings, Verification
from sagafold.audit.history_file import SCHEMA, read_history, verify_export
from sagafold.audit.interventions import Intervention
from sagafold.audit.retention import Pruned
from sagafold.cli.app import command
from sagafold.cli.invocation import open_engine
from sagafold.cli.options import Actor, Reason, parse_duration, resolve_id
from sagafold.cli.output import (
    fields_of,
    literal,
    plural,
    print_json,
    print_table,
    say,
    short,
    wants_json,
    warn,
)
from sagafold.cli.records import Format, FormatOption, print_records
from sagafold.domain.errors import CommandRefused, InvalidArgument

_GROUP: Final = "Audit and retention"
_KEPT_SHOWN = 50

Output = Annotated[
    Path | None, typer.Option("--output", "-o", help="Write to this file, and print its digest.")
]
Yes = Annotated[bool, typer.Option("--yes", "-y", help="Do not ask first.")]
FollowersAt = Annotated[
    int | None,
    typer.Option(help="In a host's log: the notification id that its slowest follower has read."),
]


@command("audit", _GROUP, reads=True)
def audit(
    workflow: Annotated[
        str | None, typer.Argument(metavar="[ID]", help="Only this workflow.")
    ] = None,
    kind: Annotated[str | None, typer.Option("--command", help="Such as cancel or rewind.")] = None,
    actor: Annotated[
        str | None, typer.Option(help="The claimed actor, or the system user.")
    ] = None,
    batch: Annotated[str | None, typer.Option(help="The name of a bulk repair.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this time on.")] = None,
    until: Annotated[str | None, typer.Option(metavar="TIME", help="Before this time.")] = None,
    limit: Annotated[int | None, typer.Option(help="Only this many of the latest.")] = None,
    form: FormatOption = Format.TABLE,
) -> None:
    """List who steered which workflow, when and why."""
    found = open_engine().audit(
        None if workflow is None else resolve_id(workflow),
        command=kind,
        actor=actor,
        batch=batch,
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
        limit=limit,
    )
    if wants_json() or form is not Format.TABLE:
        print_records(form, found, [field.name for field in dataclasses.fields(Intervention)])
    elif found:
        columns = ("at", "command", "id", "workflow", "actor", "user", "batch", "reason")
        print_table((*columns, "arguments"), map(_table_row, found))
    else:
        say("no interventions")


def _table_row(i: Intervention) -> tuple[object, ...]:
    subject = (i.workflow_id and short(i.workflow_id), i.workflow)
    arguments = literal(i.arguments, 200) if i.arguments else None
    return (i.at, i.command, *subject, i.actor, i.user, i.batch, i.reason, arguments)


@command("verify", _GROUP, reads=True)
def verify(
    checkpoint: Annotated[
        Path | None, typer.Option(help="Also check that all it saw is still there, unchanged.")
    ] = None,
    file: Annotated[Path | None, typer.Option(help="Check an export, with no database.")] = None,
    digest: Annotated[
        str | None, typer.Option(help="The digest that the checkpoint or export must have.")
    ] = None,
) -> None:
    """Check every hash chain, and that the read models equal a fresh fold."""
    if file and checkpoint:
        raise InvalidArgument("give --file or --checkpoint, not both")
    report: Verification = (
        verify_export(file, digest=digest)
        if file
        else open_engine().verify(checkpoint, digest=digest)
    )
    notes = [f"digest {report.digest}"] if report.digest else []
    if report.pruned_since:
        notes.append(f"{plural(report.pruned_since, 'workflow')} pruned since the checkpoint")
    _conclude(report, "verified", notes)


@command("rebuild", _GROUP)
def rebuild() -> None:
    """Make the listing, the queue and the snapshots again from the log."""
    report = open_engine().rebuild()
    _conclude(
        report, "folded", [f"{plural(report.written, 'row')} written, {report.removed:,} removed"]
    )


def _conclude(report: Findings, done: str, notes: list[str]) -> None:
    if wants_json():
        print_json(fields_of(report, "ok"))
    else:
        for problem in report.problems:
            say(problem.message)
        read = f"{plural(report.events, 'event')} of {plural(report.workflows, 'workflow')}"
        say(f"{done} {read}" if report.ok else f"FAILED: {plural(report.problem_count, 'problem')}")
        for note in notes:
            say(note)
    if not report.ok:
        raise typer.Exit(1)


@command("checkpoint", _GROUP, reads=True)
def checkpoint(output: Output = None) -> None:
    """Print every workflow's last hash and a digest of them, to keep elsewhere."""
    if output is None and wants_json():
        raise InvalidArgument("a checkpoint is not JSON; with --json, give --output")
    taken = open_engine().checkpoint(output or sys.stdout)
    if wants_json():
        print_json(taken)
    elif output:
        say(taken.digest)


@command("export", _GROUP, reads=True)
def export(
    workflow: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="A workflow's id, a unique prefix, or key:KEY."),
    ] = None,
    output: Output = None,
    schema: Annotated[bool, typer.Option("--schema", help="Print the JSON Schema.")] = False,
) -> None:
    """Write the whole history of a workflow and its children, as JSON."""
    if schema and workflow is None and output is None:
        print(SCHEMA.read_text(encoding="utf-8"), end="")
        return
    if schema or workflow is None:
        raise InvalidArgument("give a workflow's id, or --schema alone")
    document = open_engine().export_workflow(resolve_id(workflow), output)
    if output is None:
        print_json(document)
    elif wants_json():
        print_json({"digest": document["digest"], "workflows": len(document["workflows"])})
    else:
        say(document["digest"])


@command("import", _GROUP)
def import_(
    file: Annotated[Path, typer.Argument(metavar="FILE", help="What `export` wrote.")],
    actor: Actor = None,
    reason: Reason = None,
) -> None:
    """Load an export for inspection. It never runs, but it can be forked."""
    read_history(file)  # A bad file must not leave a new store behind.
    workflow_id = open_engine(create=True).import_workflow(file, actor=actor, reason=reason)
    if wants_json():
        print_json({"workflow_id": workflow_id})
    else:
        say(f"imported {workflow_id}; it never runs unless forked")


@command("prune", _GROUP)
def prune(
    older_than: Annotated[
        str, typer.Option(metavar="DURATION", help="Unchanged for this long, such as 90d.")
    ],
    dry_run: Annotated[bool, typer.Option("--dry-run", help="Only say what would go.")] = False,
    yes: Yes = False,
    followers_at: FollowersAt = None,
    actor: Actor = None,
    reason: Reason = None,
) -> None:
    """Replace finished workflows with tombstones, and remove old rounds and ticks."""
    if older_than.strip()[-1:].isdigit():
        raise InvalidArgument(
            f"--older-than needs a unit, such as {older_than.strip():.20}d for days"
        )
    age, engine = parse_duration(older_than, "--older-than"), open_engine()
    run = partial(engine.prune, followers_at=followers_at, actor=actor, reason=reason)
    asked_at = engine.clock.now()
    report = run(age, dry_run=dry_run or not yes)
    if (report.removed or report.rounds or report.ticks) and not (dry_run or yes):
        _confirm(f"Delete the history of {_extent_of(report)} for good?")
        # Nothing is added that came of age while the question stood.
        report = run(age + max(engine.clock.now() - asked_at, timedelta()))
    _print_pruned(report, "would prune" if dry_run else "pruned")


def _extent_of(report: Pruned) -> str:
    others = {"old round": sum(report.rounds.values()), "old tick": sum(report.ticks.values())}
    counted = [plural(number, noun) for noun, number in others.items() if number]
    return " and ".join([plural(len(report.removed), "workflow"), *counted])


def _print_pruned(report: Pruned, done: str) -> None:
    if wants_json():
        print_json(report)
        return
    say(f"{done} {_extent_of(report)}, and kept {len(report.kept):,}")
    if report.kept:
        rows = ((kept.workflow_id, kept.reason) for kept in report.kept[:_KEPT_SHOWN])
        print_table(("kept", "because"), rows)
    if len(report.kept) > _KEPT_SHOWN:
        say(f"and {len(report.kept) - _KEPT_SHOWN:,} more; --json lists them all")


@command("erase", _GROUP)
def erase(
    workflow: Annotated[
        str | None,
        typer.Argument(metavar="ID", help="A workflow's id, a unique prefix, or key:KEY."),
    ] = None,
    tag: Annotated[
        list[str] | None,
        typer.Option(metavar="NAME=VALUE", help="Every run with this tag, or all of several."),
    ] = None,
    yes: Yes = False,
    followers_at: FollowersAt = None,
    actor: Actor = None,
    reason: Reason = None,
) -> None:
    """Remove the data of finished workflows and of the runs that they began, leaving tombstones."""
    if (workflow is None) != bool(tags := parse_tags(tag)):
        raise InvalidArgument("give either a workflow's id or --tag")
    workflow_id = None if workflow is None else resolve_id(workflow)
    if not yes:
        chosen = f"every workflow tagged {' '.join(tag)}" if tag else f"workflow {workflow_id}"
        _confirm(f"Erase {chosen}, with its children, forks and detached runs, for good?")
    erased = open_engine().erase(
        workflow_id, tags=tags, followers_at=followers_at, actor=actor, reason=reason
    )
    if wants_json():
        print_json({"erased": erased} | ({"left": erased.left} if erased.left else {}))
    else:
        for erased_id in erased:
            say(f"erased {erased_id}")
        for left in erased.left:
            say(f"left {left.workflow_id}, which still holds the data: {left.reason}")
        if not (erased or erased.left):
            say("no workflows match")
    if erased.left:
        raise typer.Exit(1)


def _confirm(question: str) -> None:
    warn(f"{question} [y/N]")
    if sys.stdin.readline().strip().lower() not in ("y", "yes"):
        raise CommandRefused("nothing was deleted; --yes skips the question")

"""Running a bulk command: the plan, the question, the progress and the report."""

import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Annotated, Any

import typer

from sagafold.api.batch import OnProgress
from sagafold.api.command import Command
from sagafold.cli.invocation import open_engine
from sagafold.cli.output import (
    coloured,
    console,
    fields_of,
    plural,
    print_json,
    print_table,
    say,
    wants_json,
    warn,
)
from sagafold.domain.errors import InvalidArgument, StoreUnavailable
from sagafold.projections.batches import BatchReport

_PANEL = "With filters in place of an id"
_REFUSALS_BEFORE_ASKING = 10


DryRun = Annotated[
    bool, typer.Option("--dry-run", help="Show what would happen, and change nothing.")
]


@dataclass(frozen=True)
class Pacing:
    yes: Annotated[
        bool, typer.Option("--yes", "-y", help="Do not ask first.", rich_help_panel=_PANEL)
    ] = False
    limit: Annotated[
        int | None,
        typer.Option(
            "--limit", help="Repair only this many, oldest first.", rich_help_panel=_PANEL
        ),
    ] = None


def run_batch(given: Command, filters: dict[str, Any], pacing: Pacing, dry_run: bool) -> None:
    begun: list[BatchReport] = []

    def confirm(plan: BatchReport) -> bool:
        if not wants_json():
            _print_plan(plan)
        if plan.repaired and not pacing.yes and not _ask(plan):
            return False
        begun.append(plan)
        return True

    try:
        with ExitStack() as closing:
            report = open_engine().execute_many(
                given,
                **filters,
                limit=pacing.limit,
                dry_run=dry_run,
                confirm=confirm,
                progress=_progress(closing),
            )
    except (KeyboardInterrupt, StoreUnavailable):
        if begun:
            warn(f"batch {begun[0].batch} is unfinished; repeat the command to resume it")
        raise
    if not (report.applied or dry_run):
        warn("nothing was changed")
        raise typer.Exit(1)
    _print_report(report, given.done.split()[0])
    if report.refused:
        raise typer.Exit(1)


def _ask(plan: BatchReport) -> bool:
    for workflow_id, why in list(plan.refused.items())[:_REFUSALS_BEFORE_ASKING]:
        warn(f"will be refused {workflow_id}: {why}")
    sys.stdout.flush()
    question = f"{plan.command.capitalize()} {_runs(len(plan.repaired))}? [y/N] "
    print(question, end="", file=sys.stderr, flush=True)
    if answer := sys.stdin.readline():
        return answer.strip().lower() in ("y", "yes")
    warn("")
    raise InvalidArgument("there is nobody to ask, so nothing was changed; pass --yes to go ahead")


def _progress(closing: ExitStack) -> OnProgress:
    """A bar on a terminal, and a line for each tenth in a log."""
    from rich.progress import MofNCompleteColumn, Progress

    screen, told = console(stderr=True), 0
    bar = Progress(*Progress.get_default_columns(), MofNCompleteColumn(), console=screen)
    task = bar.add_task("")

    def show(done: int, total: int) -> None:
        nonlocal told
        if screen.is_terminal:
            bar.update(task, completed=done, total=total)
            if not bar.live.is_started:
                closing.enter_context(bar)
        elif done < total and done * 10 // total > told:
            told = done * 10 // total
            warn(f"{done:,} of {total:,}")

    return show


def _runs(count: int) -> str:
    return plural(count, "workflow")


def _by_step(counts: Counter[str]) -> str:
    return ", ".join(f"{step} ({count:,})" for step, count in counts.items())


def _print_plan(plan: BatchReport) -> None:
    say(f"batch {plan.batch}: {_runs(len(plan.repaired))} to {plan.command}")
    if plan.standpoints:
        print_table(
            ["runs", "name", "status", "step"],
            (
                [f"{count:,}", at.name, coloured(at.status), at.step]
                for at, count in plan.standpoints.most_common()
            ),
        )
    again = "; another --batch name would repair them again" * (plan.command in ("retry", "rewind"))
    lines = {
        f"effects to undo: {_by_step(plan.undos)}": plan.undos,
        f"effects left standing: {_by_step(plan.left_standing)}": plan.left_standing,
        f"effects that happen again: {_by_step(plan.repeated)}": plan.repeated,
        f"steps that can run again: {_by_step(plan.steps_to_rerun)}": plan.steps_to_rerun,
        f"effects to close: {_by_step(plan.resolved)}": plan.resolved,
        f"already done, and left alone: {len(plan.already):,}{again}": plan.already,
        f"children left to their parent's repair: {len(plan.with_parent):,}": plan.with_parent,
        f"refused: {len(plan.refused):,}": plan.refused,
    }
    for line, applies in lines.items():
        if applies:
            say(line)


def _print_report(report: BatchReport, done: str) -> None:
    if wants_json():
        refused = [{"workflow_id": run, "reason": why} for run, why in report.refused.items()]
        standpoints = [at._asdict() | {"runs": runs} for at, runs in report.standpoints.items()]
        print_json(fields_of(report) | {"refused": refused, "standpoints": standpoints})
        return
    if not report.applied:
        _print_plan(report)
    sys.stdout.flush()
    for workflow_id, why in report.refused.items():
        warn(f"refused {workflow_id}: {why}")
    if report.applied:
        refusals = f", refused {len(report.refused):,}" if report.refused else ""
        say(f"{done} {_runs(len(report.repaired))}{refusals}")
        if report.limited:
            say("more match: the same command goes on with the rest")
    else:
        say("dry run: nothing was changed")

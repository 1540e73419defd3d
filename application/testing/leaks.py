"""What a set of runs has left behind, by the engine's own account."""

from collections.abc import Iterator

from sagafold.domain.fold.run import Run


def leaks_of(runs: list[Run]) -> list[str]:
    return [f"{run.plan.name} ({run.id}): {leak}" for run in runs for leak in _leaks(run)]


def _leaks(run: Run) -> Iterator[str]:
    ledger = run.ledger
    if run.outcome is None:
        yield f"it is still {run.status} at {run.step_name}"
    elif run.blocked is not None:
        yield f"its unwinding is blocked: {run.blocked}"
    elif run.phase != "settled":
        yield "it is still unwinding"
    for place, entry in enumerate(ledger.entries):
        if entry.fate in ("unresolved", "skipped"):
            yield f"{entry.name} is {entry.fate}" + (f" ({entry.note})" if entry.note else "")
        elif place in ledger.left:
            yield f"{entry.name} was abandoned, and left standing"
        elif entry.is_undoable and run.outcome in ("failed", "cancelled"):
            yield f"{entry.name} has not been undone"

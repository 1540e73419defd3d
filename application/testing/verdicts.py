"""Judging how a scenario ended, and telling a violation in plain words."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from sagafold.domain.errors import describe
from sagafold.domain.fold.ledger import Entry
from sagafold.domain.fold.run import Run
from sagafold.testing.faults import CHOICES, REPEATS, Fault
from sagafold.testing.scenario import Outcome
from sagafold.testing.views import Difference, Names, differences, is_explained
from sagafold.testing.workers import Attempt

_MOST_LINES = 40


class Judge:
    """For the scenarios of one saga on one input."""

    def __init__(self, play: Callable[[Sequence[Fault]], Outcome], *, strict: bool) -> None:
        self._play, self._strict = play, strict
        self.clean = play(())
        self._references: dict[tuple[Fault, ...], Outcome] = {(): self.clean}
        self._choices = _choices(self.clean)
        self._expected_errors = {_source(a) for a in _own_errors(self.clean)}

    def violation(self, outcome: Outcome) -> list[str]:
        """What is wrong, as lines. There are none if all is well."""
        if problem := self._unexpected_failure(outcome):
            return problem
        problem = self._problem(outcome)
        if problem and (doubts := list(_doubts(outcome))):
            if not self._strict:
                return []
            return [*problem, *(f"The engine cannot tell what {e.name} did." for e in doubts)]
        return problem

    def _problem(self, outcome: Outcome) -> list[str]:
        saga = outcome.runs[0]
        if outcome.broken:
            return [outcome.broken]
        if blocked := [run for run in outcome.runs if run.blocked is not None and run.undoing]:
            undoing = blocked[-1].undoing
            assert undoing
            return [f"The undo of {undoing.name} cannot finish: {blocked[-1].blocked}"]
        if saga.outcome is None:
            stuck = [run for run in outcome.runs if run.outcome is None][-1]
            return [f"{stuck.plan.name} never ends: it is {stuck.status} at {stuck.step_name}."]
        if saga.unwound:
            found = [
                difference
                for difference in differences(outcome.before, outcome.after)
                if not is_explained(difference, outcome.lasting)
            ]
            heading = f"The workflow was {_unwound(saga)}, but the world is not as it began:"
        elif saga.outcome == "completed" and (reference := self._reference(outcome)):
            found = compare(reference, outcome)
            heading = "The workflow completed, but the world is not as after a clean run:"
        else:
            return []
        lines = [heading, *(f"  {difference}" for difference in found[:10])]
        return [*lines, *_hints(outcome)] if found else []

    def _reference(self, outcome: Outcome) -> Outcome | None:
        """A run without mishaps that went the same way, where more than one way is right."""
        choices = _choices(outcome)
        if choices == self._choices and self.clean.runs[0].outcome == "completed":
            return self.clean
        faults = tuple(fault for fault in outcome.faults if fault.kind in CHOICES)
        if faults not in self._references:
            alone = len(faults) == len(outcome.faults)
            self._references[faults] = outcome if alone else self._play(faults)
        other = self._references[faults]
        return (
            other if other.runs[0].outcome == "completed" and _choices(other) == choices else None
        )

    def _unexpected_failure(self, outcome: Outcome) -> list[str]:
        saga = outcome.runs[0]
        last = {attempt.key: attempt for attempt in outcome.attempts}
        final = [a for a in _own_errors(outcome) if last[a.key] is a and not a.lost]
        if not outcome.faults:
            meant = any(map(_is_refusal, final)) or any(map(_failed_waiting, outcome.runs))
            if saga.error and not meant:
                return [
                    f"The workflow fails by itself: {saga.error}",
                    "If it is meant to, on this input, raise sagafold.PermanentError.",
                ]
            return []
        for attempt in final:
            if _source(attempt) in self._expected_errors or attempt.job.cancelled:
                continue
            if _is_refusal(attempt) and not self._should_succeed(attempt, outcome):
                continue
            if self._has_run(attempt, outcome) or not any(_doubts(outcome, besides=attempt)):
                assert attempt.error
                return [
                    f"{attempt.label} raised {describe(attempt.error, 300)}, which it does not "
                    "in a clean run.",
                    *_hints(outcome),
                ]
        only_crashes = all(fault.kind.startswith("crash") for fault in outcome.faults)
        alone = not _is_concurrent(self.clean)
        if only_crashes and alone and saga.error and not self.clean.runs[0].error:
            return [f"A crash alone made the workflow fail: {saga.error}", *_hints(outcome)]
        return []

    def _has_run(self, attempt: Attempt, outcome: Outcome) -> bool:
        return any(a.key == attempt.key and _succeeded(a, outcome) for a in outcome.attempts)

    def _should_succeed(self, attempt: Attempt, outcome: Outcome) -> bool:
        did = any(_source(a) == _source(attempt) for a in self.clean.attempts)
        same_way = set(_choices(outcome)) <= set(self._choices)
        return self._has_run(attempt, outcome) or (did and same_way)


def compare(reference: Outcome, outcome: Outcome) -> list[Difference]:
    if reference.after == outcome.after:
        return []
    # Only a step that ran under a new key, or in another order, can rightly get another number.
    anew = any(fault.kind not in REPEATS for fault in outcome.faults)
    numbers = anew or _is_concurrent(reference)
    theirs, ours = (Names(each.attempts, numbers=numbers) for each in (reference, outcome))

    def alike(expected: Any, found: Any) -> bool:
        return bool(theirs.of(expected) & ours.of(found))

    lasting = reference.lasting + outcome.lasting if anew else []
    found = differences(reference.after, outcome.after, alike)
    return [difference for difference in found if not is_explained(difference, lasting)]


def _is_concurrent(outcome: Outcome) -> bool:
    return any(fault.kind == "last" for fault in outcome.options)


def _source(attempt: Attempt) -> tuple[str, str]:
    return attempt.workflow, attempt.label


def _succeeded(attempt: Attempt, outcome: Outcome) -> bool:
    return attempt.ran and (attempt.error is None or attempt in outcome.injected)


def _own_errors(outcome: Outcome) -> list[Attempt]:
    ours = {run.id for run in outcome.runs}
    failed = (a for a in outcome.attempts if a.error and a not in outcome.injected)
    return [attempt for attempt in failed if attempt.kind == "step" and attempt.job.run_id in ours]


def _is_refusal(attempt: Attempt) -> bool:
    report = attempt.report
    return report is not None and (report.cause == "permanent" or not report.retryable)


def _failed_waiting(run: Run) -> bool:
    """On a rejection, a timeout, or the failure of a workflow that it waited for."""
    if not (run.error and run.visit and run.step.is_wait):
        return False
    limits = (run.visit.until if run.step.kind != "delay" else None, run.deadline_at)
    timed_out = any(at is not None and at <= (run.failed_at or 0) for at in limits)
    return timed_out or run.step.approval or run.step.kind == "workflows"


def _doubts(outcome: Outcome, besides: Attempt | None = None) -> Iterator[Entry]:
    """Effects that the engine could not know of in time. It lists them for a person."""
    had_effect = {a.key for a in outcome.attempts if a.ran} - {besides and besides.key}
    slow = any(fault.kind == "slow" for fault in outcome.faults)
    for run in outcome.runs:
        for entry in run.ledger.entries:
            unknown = entry.fate == "unresolved" and not entry.certain and entry.undo is None
            overtaken = slow and entry.late and run.blocked is not None
            if (unknown or overtaken) and run.key(entry.execution) in had_effect:
                yield entry


def _choices(outcome: Outcome) -> list[tuple[str, ...]]:
    """Who won each quorum, and which waits timed out or were rejected, on the paths that count."""
    found: list[tuple[str, ...]] = []
    for run in outcome.runs:
        plan = run.plan
        has_choices = any(step.quorum or step.on_reject or step.on_timeout for step in plan.steps)
        if not has_choices or (run.parent and run.outcome == "cancelled"):
            continue
        path = [mark for _, mark in run.history.path()]
        for entry in run.ledger.entries:
            if entry.role == "item" and plan.steps[entry.step].quorum and not entry.abandoned:
                found += [(plan.name, entry.name, str(entry.part))] * entry.certain
        done = {mark.step for mark in path}
        for index, step in enumerate(plan.steps):
            if step.on_reject:
                rejections = sum(mark.step == index and mark.jump is not None for mark in path)
                found += [(plan.name, step.name, "rejected")] * rejections
            if step.on_timeout:
                found += [(plan.name, step.name)] * sum(mark.step == index for mark in path)
                found += [(plan.name, step.name, "missed")] * (index not in done)
            elif step.kind == "workflows" and step.quorum:
                found.append((plan.name, step.name, *map(repr, outcome.faults)))
    return sorted(found)


def _unwound(saga: Run) -> str:
    return "cancelled and unwound" if saga.outcome == "cancelled" else "unwound after it failed"


def _hints(outcome: Outcome) -> Iterator[str]:
    done = [attempt for attempt in outcome.attempts if _succeeded(attempt, outcome)]
    keys = [attempt.key for attempt in outcome.attempts if attempt.ran]
    for label in dict.fromkeys(a.label for a in done if keys.count(a.key) > 1):
        yield f"{label} ran more than once under one idempotency key, so it has to be idempotent."
    bare: dict[str, None] = {}
    for run in outcome.runs:
        for entry in run.ledger.entries:
            if entry.fate == "unresolved":
                yield f"{entry.name} is unresolved: {entry.note}."
            elif entry.fate == "standing" and not entry.guarded and entry.role != "hook":
                bare |= {entry.name: None} if run.unwound or entry.abandoned else {}
    if bare:
        yield (
            f"These ran and have no undo: {', '.join(bare)}. "
            "If one cannot have any, list it in irreversible=."
        )


def tell(name: str, state: Any, outcome: Outcome, problem: list[str], replay: str) -> str:
    count = len(outcome.faults)
    faults = [f"  {number}. {fault}" for number, fault in enumerate(outcome.faults, 1)]
    story = [f"  {_line(event, outcome)}" for event in outcome.story]
    if len(story) > _MOST_LINES:
        half = _MOST_LINES // 2
        story[half:-half] = [f"  ... {len(story) - _MOST_LINES} more ..."]
    amount = "no fault at all" if not count else f"{count} fault{'s' * (count > 1)}"
    parts = [
        [f"{name} goes wrong with {amount}, on the input {state!r:.600}."],
        ["Injected:", *faults] if faults else [],
        ["What ran:", *story],
        list(dict.fromkeys(problem)),
        [f"To replay it, add to check_saga: {replay}"],
    ]
    return "\n\n".join("\n".join(part) for part in parts if part)


def _line(event: Attempt | Fault | str, outcome: Outcome) -> str:
    if isinstance(event, Fault):
        return f"** {event}"
    if isinstance(event, str):
        return f"({event})"
    within = "" if event.job.run_id == outcome.runs[0].id else f"{event.workflow}:"
    text = f"{within}{event.label}"
    if event.error and event not in outcome.injected:
        text += f" raised {describe(event.error, 200)}"
    elif event.result not in (None, {}):
        text += f" returned {event.result!r:.200}"
    return text + " (never recorded)" * (event.lost or event in outcome.injected)

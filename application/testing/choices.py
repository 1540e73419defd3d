"""Which way a scenario went, where more than one way is right."""

from collections import Counter
from collections.abc import Iterator
from functools import lru_cache

from sagafold.domain import events
from sagafold.domain.errors import PermanentError, Rejected, WaitTimedOut, class_names
from sagafold.domain.programs.paths import is_in_race
from sagafold.testing.internals import Outline, RunView, calls_of_earlier_rounds, outline_of_plan
from sagafold.testing.outcomes import Outcome

Way = tuple[object, ...]
Choices = list[tuple[Way, int]]
"""Each with the round or the pass in which it was made."""
_MEANT = {class_names(kind)[0] for kind in (PermanentError, Rejected, WaitTimedOut)}
_ENDS_A_PASS = (events.StepCompleted, events.StepSkipped, events.StepDiverted)


def choices_of(outcome: Outcome) -> Choices:
    """Who won each quorum, which waits timed out or were rejected, and which failures the run
    went on from, on the paths that count."""
    found: Choices = []
    for run in outcome.runs:
        if not (run.parent and run.outcome == "cancelled"):
            found += _among_calls(outcome, run)
            found += _among_steps(outcome, run) if _has_choices(run.outline) else ()
    return sorted(found, key=repr)


def _among_calls(outcome: Outcome, run: RunView) -> Iterator[tuple[Way, int]]:
    name, calls = run.outline.name, [(call, run.round) for call in run.calls()]
    if run.round > 1 and run.outline.is_function:
        timeline = outcome.engine.workflow_timeline(run.id)
        calls += calls_of_earlier_rounds([entry.record for entry in timeline])
    for call, round_number in calls:
        if call.failure:
            yield failure_of(name, call.slot), round_number
        elif is_in_race(call.slot) and not call.undone_by:
            yield (name, call.slot, "won"), round_number


def _among_steps(outcome: Outcome, run: RunView) -> Iterator[tuple[Way, int]]:
    name, passes = run.outline.name, Counter[int]()
    for entry in outcome.engine.workflow_timeline(run.id):
        if entry.step_index is None or entry.abandoned:
            continue
        step, event = run.outline.steps[entry.step_index], entry.record
        when = passes[entry.step_index]
        passes[entry.step_index] += isinstance(event, _ENDS_A_PASS)
        if isinstance(event, events.PartCompleted) and step.has_quorum and not entry.lost:
            yield (name, step.name, entry.part), when
        elif isinstance(event, events.StepSkipped) and event.timed_out:
            yield (name, step.name, "timed out"), when
        elif isinstance(event, events.StepDiverted):
            yield failure_of(name, step.name), when
        elif isinstance(event, events.StepCompleted):
            if step.is_approval and event.jump is not None:
                yield (name, step.name, "rejected"), when
            elif step.awaits_workflows and step.has_quorum:
                yield (name, step.name, *outcome.faults), when


def failure_of(workflow: str, call: str) -> Way:
    return workflow, call, "failed"


@lru_cache(maxsize=256)
def _has_choices(outline: Outline) -> bool:
    return any(step.has_quorum or step.has_detour for step in outline.steps)


def failed_on_purpose(outcome: Outcome) -> bool:
    """A run failed on a rejection, a timeout, or the failure of a workflow that it waited for.
    Or the body of a function refused its input."""
    for run in outcome.runs:
        if run.outline.is_function and run.outcome == "failed" and _MEANT & set(run.classes):
            return True
        until = None
        for entry in outcome.engine.workflow_timeline(run.id):
            event = entry.record
            if isinstance(event, events.StepStarted):
                until = event.until
            elif isinstance(event, events.WorkflowFailed) and entry.step_index is not None:
                step = outline_of_plan(entry.plan).steps[entry.step_index]
                timed_out = until is not None and until <= event.at and not step.is_delay
                has_cause = timed_out or event.deadline or step.is_approval or step.awaits_workflows
                if step.is_wait and has_cause:
                    return True
    return False

"""Judging how a scenario ended, by the world and by what the engine's public calls say."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

from sagafold.domain.errors import describe
from sagafold.testing.choices import Choices, choices_of, failed_on_purpose, failure_of
from sagafold.testing.faults import CHOICES, REPEATS, Fault
from sagafold.testing.ids import Ids
from sagafold.testing.outcomes import Outcome, Subject
from sagafold.testing.reports import hints, id_hints
from sagafold.testing.views import Alike, Change, Difference, differences
from sagafold.testing.workers import Attempt


class Judge:
    """For the scenarios of one saga on one input."""

    def __init__(
        self, subject: Subject, state: Any, play: Callable[[Sequence[Fault]], Outcome]
    ) -> None:
        self._subject, self._state, self._play = subject, state, play
        self.clean = clean = play(())
        self._choices = choices_of(clean)
        self._references: dict[tuple[Fault, ...], tuple[Outcome, Choices]] = {}
        self._references[()] = clean, self._choices
        self._expected_errors = {_source(attempt) for attempt in _own_errors(clean)}
        clean.violation = self._violation(clean)

    def play(self, faults: Sequence[Fault]) -> Outcome:
        """A scenario is judged at once, while the engine still has its runs."""
        outcome = self._play(faults)
        outcome.violation = self._violation(outcome)
        return outcome

    def compare(
        self, reference: Outcome, outcome: Outcome, doubtful: Sequence[Change] = ()
    ) -> list[Difference]:
        """How the worlds that two scenarios ended in differ."""
        if reference.after == outcome.after:
            return []
        staying = list(doubtful)
        if _ran_anew(outcome):
            # What cannot be undone may have been done more often in the one than in the other.
            staying += outcome.lasting_changes()
            staying += [Change(after, before) for before, after in reference.lasting_changes()]
        alike = self._alike(reference, outcome)
        return list(differences(reference.after, outcome.after, alike, staying))

    def _alike(self, reference: Outcome, outcome: Outcome) -> Alike:
        # Only a step that ran under a new key, or in another order, can rightly get another number.
        numbers = _ran_anew(outcome) or _is_concurrent(reference)
        given = self._state, outcome.before, self._subject.signals, self._subject.awaited
        theirs, ours = (
            Ids(each.attempts, self._subject.ids, given, numbers=numbers)
            for each in (reference, outcome)
        )
        return lambda expected, found: bool(theirs.meanings(expected) & ours.meanings(found))

    def _violation(self, outcome: Outcome) -> list[str]:
        """What is wrong, as lines. There are none if all is well."""
        if outcome.mistakes:
            return outcome.mistakes[:1]
        doubts = _doubts(outcome)
        if problem := self._unexpected_failure(outcome, doubts) or self._doubled(outcome, doubts):
            return [*problem, *hints(outcome)]
        if doubts and not self._subject.strict:
            # An effect that nobody could undo may well break an invariant, or block another undo.
            changes = [change for a, change in outcome.changes.items() if a.key in doubts]
            return self._wrong_world(outcome, changes)
        problem = [outcome.broken] if outcome.broken else _stuck(outcome)
        problem = problem or self._wrong_world(outcome, [])
        unknown = [f"The engine cannot tell what {a.step} did." for a in doubts.values()]
        return problem and problem + unknown

    def _wrong_world(self, outcome: Outcome, doubtful: list[Change]) -> list[str]:
        """An effect in doubt may be there once, or have gone with another that was undone."""
        saga = outcome.runs[0]
        more: Iterable[str] = ()
        if any(run.is_blocked for run in outcome.runs):
            return []
        if saga.is_unwound:
            since = {a: each for a, each in outcome.changes.items() if a not in outcome.earlier}
            lasting = [change for attempt, change in since.items() if attempt in outcome.lasting]
            found = list(differences(outcome.renewed, outcome.after, staying=lasting))
            if found and doubtful:
                lasting += [change for change in doubtful if change in since.values()]
                found = list(differences(outcome.renewed, outcome.after, staying=lasting))
            cancelled = saga.outcome == "cancelled"
            ending = "cancelled and unwound" if cancelled else "unwound after it failed"
            began = "it began" if saga.round == 1 else "its round began"
            heading = f"The workflow was {ending}, but the world is not as {began}:"
        elif saga.outcome == "completed" and (reference := self._reference(outcome)):
            found = self.compare(reference, outcome)
            if found and doubtful:
                found = self.compare(reference, outcome, doubtful)
            heading = "The workflow completed, but the world is not as after a clean run:"
            more = id_hints(reference, outcome, found)
        else:
            return []
        lines = [heading, *(f"  {difference}" for difference in found[:10])]
        return [*lines, *hints(outcome), *more] if found else []

    def _doubled(self, outcome: Outcome, doubts: dict[str, Attempt]) -> list[str]:
        """The end of a scenario cannot show this of an effect that is allowed to stay."""
        firsts: dict[str, Attempt] = {}
        for attempt, change in outcome.changes.items() if doubts or outcome.lasting else ():
            if (first := firsts.get(attempt.key)) is not None:
                alike = self._alike(outcome, outcome)
                # To put back what the first attempt wrote is no repeat.
                new = {
                    d.path for d in differences(outcome.changes[first].after, change.after, alike)
                }
                for difference in differences(*change, alike):
                    if any(_overlap(difference.path, path) for path in new):
                        return [f"{attempt.label} had its effect twice under one key: {difference}"]
            elif outcome.succeeded(attempt) and (
                attempt.key in doubts or attempt in outcome.lasting
            ):
                firsts[attempt.key] = attempt
        for label in self._repeated_doubts(outcome, doubts) if outcome.went_back else ():
            return [f"{label} had its effect again under a new key, while the first was in doubt."]
        return []

    def _repeated_doubts(self, outcome: Outcome, doubts: dict[str, Attempt]) -> Iterator[str]:
        standing: dict[tuple[str, str], set[str]] = {}
        for attempt in outcome.changes if doubts else ():
            source, effect = _source(attempt), outcome.effects.get(attempt.key)
            earlier = standing.setdefault(source, set()) - {attempt.key}
            if attempt not in outcome.lasting and not earlier.isdisjoint(doubts):
                # The passes of a loop, and the children of a group, rightly run a step many times.
                usual = {each.key for each in self.clean.attempts if _source(each) == source}
                if len(earlier) >= len(usual):
                    yield attempt.label
            if effect and effect.fate != "undone":
                standing[source].add(attempt.key)

    def _reference(self, outcome: Outcome) -> Outcome | None:
        """A run without mishaps that went the same way, where more than one way is right."""
        choices = choices_of(outcome)
        if choices == self._choices and self.clean.runs[0].outcome == "completed":
            return self.clean
        faults = tuple(fault for fault in outcome.faults if fault.kind in CHOICES)
        if faults not in self._references:
            if len(faults) == len(outcome.faults):
                self._references[faults] = outcome, choices
            else:
                _ = outcome.effects  # They must be read before the store is cleared.
                played = self._play(faults)
                self._references[faults] = played, choices_of(played)
        other, its_choices = self._references[faults]
        return other if other.runs[0].outcome == "completed" and its_choices == choices else None

    def _unexpected_failure(self, outcome: Outcome, doubts: dict[str, Attempt]) -> list[str]:
        last = {attempt.key: attempt for attempt in outcome.attempts}
        final = [a for a in _own_errors(outcome) if last[a.key] is a and not a.lost]
        failed = outcome.runs[0].outcome == "failed"
        if not outcome.faults:
            if failed and not any(map(_is_refusal, final)) and not failed_on_purpose(outcome):
                return [
                    f"The workflow fails by itself: {_error(outcome)}",
                    "If it is meant to, on this input, raise sagafold.PermanentError.",
                ]
            return []
        for attempt in final:
            if _source(attempt) in self._expected_errors or attempt.job.cancelled:
                continue
            if _is_refusal(attempt) and not self._should_succeed(attempt, outcome):
                continue
            if _has_run(attempt, outcome) or doubts.keys() <= {attempt.key}:
                assert attempt.error
                error = describe(attempt.error, 300)
                return [f"{attempt.label} raised {error}, which it does not in a clean run."]
        only_crashes = all(fault.kind.startswith("crash") for fault in outcome.faults)
        completes = self.clean.runs[0].outcome == "completed"
        if failed and only_crashes and completes and not _is_concurrent(self.clean):
            return [f"A crash alone made the workflow fail: {_error(outcome)}"]
        return []

    def _should_succeed(self, attempt: Attempt, outcome: Outcome) -> bool:
        did = any(_source(a) == _source(attempt) for a in self.clean.attempts)
        expected = {failure_of(*_source(attempt)), *(way for way, _ in self._choices)}
        same_way = all(way in expected for way, _ in choices_of(outcome))
        return _has_run(attempt, outcome) or (did and same_way)


def _stuck(outcome: Outcome) -> list[str]:
    if blocked := [run for run in outcome.runs if run.is_blocked]:
        status = outcome.engine.workflow_status(blocked[-1].id)
        undos = [a for a in outcome.attempts if a.workflow_id == status.workflow_id]
        name = undos[-1].step if undos else status.name
        return [f"The undo of {name} cannot finish: {status.compensation_error}"]
    if outcome.runs[0].outcome is None:
        waiting = [run for run in outcome.runs if run.outcome is None]
        status = outcome.engine.workflow_status(waiting[-1].id)
        return [f"{status.name} never ends: it is {status.status} at {status.current_step_name}."]
    return []


def _doubts(outcome: Outcome) -> dict[str, Attempt]:
    """By key, the steps that ran, that the engine could not learn of in time, and that it lists
    for a person."""
    steps = [attempt for attempt in outcome.attempts if attempt.ran and attempt.kind == "step"]
    heard = {a.key for a in steps if a.error is None and not a.lost}
    undone = {attempt.job.step_key for attempt in outcome.attempts}
    unheard = {a.key for a in steps} - heard - undone
    slow = any(fault.kind == "slow" for fault in outcome.faults)
    overtaken = slow and any(run.is_blocked for run in outcome.runs)
    effects = outcome.effects if unheard or overtaken else {}
    return {
        attempt.key: attempt
        for attempt in steps
        if (effect := effects.get(attempt.key))
        if (attempt.key in unheard and effect.fate == "unresolved") or (overtaken and effect.late)
    }


def _error(outcome: Outcome) -> str | None:
    return outcome.engine.workflow_status(outcome.runs[0].id).error_message


def _overlap(one: Sequence[object], other: Sequence[object]) -> bool:
    return all(a == b for a, b in zip(one, other, strict=False))


def _ran_anew(outcome: Outcome) -> bool:
    return any(fault.kind not in REPEATS for fault in outcome.faults)


def _is_concurrent(outcome: Outcome) -> bool:
    return any(fault.kind == "last" for fault in outcome.options)


def _source(attempt: Attempt) -> tuple[str, str]:
    return attempt.workflow, attempt.label


def _has_run(attempt: Attempt, outcome: Outcome) -> bool:
    return any(a.key == attempt.key and outcome.succeeded(a) for a in outcome.attempts)


def _own_errors(outcome: Outcome) -> Iterator[Attempt]:
    ours = {run.id for run in outcome.runs}
    failed = (a for a in outcome.attempts if a.error and a not in outcome.injected)
    return (attempt for attempt in failed if attempt.kind == "step" and attempt.job.run_id in ours)


def _is_refusal(attempt: Attempt) -> bool:
    report = attempt.report
    return report is not None and (report.cause == "permanent" or not report.retryable)

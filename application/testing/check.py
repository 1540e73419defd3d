"""`check_saga`: search for the faults under which a saga leaves the world wrong."""

import sys
import time
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from random import Random
from typing import Any

from sagafold.api.new_runs import workflow_and_input
from sagafold.domain.definition.compile import Defined
from sagafold.domain.errors import InvalidArgument
from sagafold.functions.workflows import WorkflowCall
from sagafold.testing.faults import END_POINT, Fault, read_faults
from sagafold.testing.internals import Outline, outline_of
from sagafold.testing.outcomes import Outcome, Subject
from sagafold.testing.replacing import find_handlers
from sagafold.testing.reports import tell
from sagafold.testing.scenario import Scenario
from sagafold.testing.scratch import ScratchStore
from sagafold.testing.scripts import scripts_for
from sagafold.testing.simulation import Simulation, quiet_log
from sagafold.testing.verdicts import Judge
from sagafold.testing.views import MISSING, Difference, differences
from sagafold.testing.workers import without_count

MOST_FAULTS = 4
_MOST_MISSES = 200


class SagaViolation(AssertionError):
    """The smallest scenario that was found to go wrong."""

    def __init__(self, message: str, state: Any = None, faults: Sequence[Fault] = ()) -> None:
        super().__init__(message)
        self.state, self.faults = state, list(faults)


@dataclass
class Checked:
    """What a check that passed has covered."""

    scenarios: int = 0
    inputs: int = 0
    seconds: float = 0
    never_ran: list[str] = field(default_factory=list)
    """Handlers that no scenario reached. Other inputs or signals may."""


class ScratchSimulation(Simulation):
    store_class = ScratchStore


def check_saga(
    workflow: Defined | Awaitable[Any],
    state: Any = None,
    *,
    reset: Callable[[], object],
    observe: Callable[[], Any],
    invariants: Iterable[Callable[[Any], object]] = (),
    signals: Mapping[str, Any] | None = None,
    awaited: Mapping[Any, Mapping[str, Any]] | None = None,
    irreversible: Iterable[str] = (),
    ids: Iterable[str] = (),
    strict: bool = False,
    rounds: int = 3,
    scenarios: int = 1000,
    inputs: int = 20,
    seed: int = 0,
    replay: Iterable[tuple[Any, ...]] | None = None,
) -> Checked:
    """Run `workflow` under failures, crashes, cancels and rewinds, and raise `AssertionError`
    if an unwinding leaves the world other than it began, or a recovery other than a clean run.

    `state` is an input, or a Hypothesis strategy from which `inputs` are drawn. `reset()` clears
    the fake world, and `observe()` returns a view of it that `==` can compare. Each invariant
    gets that view after every handler. `signals` gives each awaited signal's payload, a function
    of the state that returns it, or an `InTurn`. `awaited` gives the final state of each
    workflow that it waits for by id. `irreversible` names the steps whose effects are meant to
    stay. `ids` names the result keys, and the `for_each` steps, whose values the world makes up.
    `strict` also counts an effect whose outcome the engine could not learn. A run that restarts
    is followed for `rounds`.

    A function is given with its arguments, as `book(trip)` or by name in `state`. Its body is
    replayed after every step, and must do the same each time.

    Every fault is tried at every point, and then random mixes until there have been `scenarios`.
    """
    __tracebackhide__ = True
    workflow, state = workflow_and_input(workflow, state)
    if not isinstance(workflow, Defined):
        raise InvalidArgument(f"check_saga takes a Workflow or a @workflow, not {workflow!r:.80}")
    for name, count in (("rounds", rounds), ("scenarios", scenarios), ("inputs", inputs)):
        if type(count) is not int or count < 1:
            raise InvalidArgument(f"{name} must be at least 1, not {count!r}")
    began = time.perf_counter()
    checks = [invariants] if callable(invariants) else list(invariants)
    if not all(map(callable, (reset, observe, *checks))):
        raise InvalidArgument("reset, observe and each invariant must be functions")
    subject = Subject(
        workflow,
        reset,
        observe,
        signals=scripts_for(workflow, signals),
        invariants=checks,
        irreversible=_irreversible(outline_of(workflow), _names(irreversible, "irreversible")),
        awaited=awaited or {},
        ids=_names(ids, "ids"),
        strict=strict,
        rounds=rounds,
    )
    faults = None if replay is None else read_faults(replay)
    with quiet_log(), ScratchSimulation([workflow]) as simulation:
        search = _Search(simulation, subject, seed)
        if _is_strategy(state):
            found = search.over(state, inputs, scenarios, faults)
        else:
            found = search.on(state, scenarios, faults)
    if found:
        raise found
    return Checked(search.played, search.inputs, time.perf_counter() - began, search.never_ran())


def _is_strategy(state: Any) -> bool:
    strategies = sys.modules.get("hypothesis.strategies")  # Whoever made one has imported it.
    return strategies is not None and isinstance(state, strategies.SearchStrategy)


def _names(given: Any, option: str) -> list[str]:
    names = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not all(isinstance(name, str) for name in names):
        raise InvalidArgument(f"{option} must be a list of names, not {given!r:.80}")
    return names


def _irreversible(saga: Outline, names: list[str]) -> frozenset[tuple[str, str]]:
    """The handlers whose changes stay, by workflow and stored name.

    So do those of a step with no undo from a point of no return on. A group or a child stands
    for the parts within it that have no undo of their own.
    """
    found: set[tuple[str, str]] = set()
    wholes: set[str] = set()
    for each in saga.with_children():
        past_pivot = False
        for step in each.steps:
            past_pivot = step.pivot or (past_pivot and not each.is_function)
            named = {step.name, f"{each.name}:{step.name}"}.intersection(names)
            wholes |= named
            if named or (past_pivot and not step.has_undo):
                own = (step.name, f"undo {step.name}")
                found |= {
                    (each.name, h.name) for h in step.handlers if h.lacks_undo or h.label in own
                }
            for child in step.child.with_children() if named and step.child else ():
                found |= {(child.name, h.name) for h in child.handlers if h.lacks_undo}
    return frozenset(found.union(*(find_handlers([saga], n) for n in names if n not in wholes)))


def _require_same(what: str, found: Iterable[Difference]) -> None:
    for difference in found:
        raise InvalidArgument(
            f"{what} different worlds: {difference}. reset() must clear all that the handlers "
            "change, and observe() must leave out times and random values, unless they are "
            "results that ids= names"
        )


class _Search:
    def __init__(self, simulation: Simulation, subject: Subject, seed: int) -> None:
        self._simulation, self._subject, self._seed = simulation, subject, seed
        self.played = self.inputs = 0
        self._reached: set[tuple[str, str]] = set()

    def over(
        self, states: Any, inputs: int, scenarios: int, faults: tuple[Fault, ...] | None
    ) -> SagaViolation | None:
        import hypothesis
        from hypothesis.errors import NoSuchExample

        found: list[SagaViolation] = []

        def goes_wrong(state: Any) -> bool:
            # Once there is a failure, a smaller input is only tried under its faults.
            given = tuple(found[0].faults) if found else faults
            violation = self.on(state, scenarios // inputs, given, drawn=True)
            found.extend([violation] if violation else [])
            return violation is not None

        settings = hypothesis.settings(
            max_examples=inputs,
            deadline=None,
            database=None,
            derandomize=False,
            suppress_health_check=list(hypothesis.HealthCheck),
        )
        try:
            hypothesis.find(states, goes_wrong, settings=settings, random=Random(self._seed))
        except NoSuchExample:
            return None
        return found[-1]

    def on(
        self, state: Any, scenarios: int, given: tuple[Fault, ...] | None, *, drawn: bool = False
    ) -> SagaViolation | None:
        self._state, self._beginning = state, MISSING
        self._watched: set[object] = set()
        self.inputs += 1
        state = state.given if isinstance(state, WorkflowCall) else state
        judge = Judge(self._subject, state, self._play)
        if judge.clean.violation:
            outcomes: Iterable[Outcome] = [judge.clean]
        elif given is None:
            _require_same("two clean runs leave", judge.compare(judge.clean, self._play(())))
            outcomes = self._explore(judge, scenarios)
        else:
            outcomes = [judge.play(given) if drawn else self._replay(judge, given)]
        failing = next((outcome for outcome in outcomes if outcome.violation), None)
        if failing is None:
            return None
        smallest = self._shrink(failing, judge)
        replay = f"state={state!r}, " * drawn + f"replay={smallest.faults!r}"
        report = tell(self._subject.workflow.name, state, smallest, replay)
        return SagaViolation(report, state, smallest.faults)

    def never_ran(self) -> list[str]:
        saga = outline_of(self._subject.workflow)
        labels = (
            handler.label if each is saga else f"{each.name}:{handler.label}"
            for each in saga.with_children()
            for handler in each.handlers
            if (each.name, handler.name) not in self._reached
        )
        return list(dict.fromkeys(labels))

    def _play(self, faults: Sequence[Fault]) -> Outcome:
        self.played += 1
        outcome = Scenario(
            self._simulation, self._subject, self._state, faults, self._watched
        ).play()
        if self._beginning is MISSING:
            self._beginning = outcome.before
        _require_same("reset() leaves", differences(self._beginning, outcome.before))
        for attempt in outcome.attempts:
            if attempt.ran and (call := attempt.job.call):
                self._reached.add((attempt.workflow, call.handler))
        return outcome

    def _replay(self, judge: Judge, faults: tuple[Fault, ...]) -> Outcome:
        """A fix may rightly remove a later point, but a replay that injects nothing is a typo."""
        outcome = judge.play(faults)
        if faults and not outcome.faults:
            points = ", ".join(dict.fromkeys(option.at for option in outcome.options))
            raise InvalidArgument(f"{faults[0]!r} never applies; the points are: {points}")
        return outcome

    def _explore(self, judge: Judge, scenarios: int) -> Iterator[Outcome]:
        """Every fault at every point, those points too that only another fault leads to.
        Then mixes: a scenario already played, with one more fault at a point that it reached."""
        end = self.played + scenarios - 2
        levels: list[list[tuple[list[Fault], list[Fault]]]] = [[] for _ in range(MOST_FAULTS + 1)]
        tried: set[frozenset[Fault]] = {frozenset()}
        covered: set[Fault] = set()

        def play(faults: list[Fault]) -> Outcome:
            tried.add(frozenset(faults))
            outcome = judge.play(faults)
            if len(outcome.faults) == len(faults):
                levels[len(faults)].append((outcome.faults, outcome.options))
            return outcome

        levels[0].append(([], judge.clean.options))
        for level in levels[:3]:
            for faults, options in level:
                for option in options:
                    if option not in covered:
                        covered.add(option)
                        yield play([*faults, option])
        # Where another way is right too, only unwinding it shows what it leaked.
        for faults, options in levels[1]:
            cancel = Fault("cancel", END_POINT)
            if cancel in options and frozenset([*faults, cancel]) not in tried:
                yield play([*faults, cancel])
        random, misses = Random(self._seed), 0
        while self.played < end and misses < _MOST_MISSES:
            faults, options = random.choice(levels[random.choice((1, 1, 1, 2, 2, 3))] or levels[0])
            # The kind is drawn first, or the many rewinds would crowd out the rest.
            kind = random.choice(sorted({option.kind for option in options}))
            mix = [*faults, random.choice([each for each in options if each.kind == kind])]
            misses = misses + 1 if frozenset(mix) in tried else 0
            if not misses:
                yield play(mix)

    def _shrink(self, outcome: Outcome, judge: Judge) -> Outcome:
        faults = outcome.faults
        for size in range(len(faults)):
            for fewer in combinations(faults, size):
                # With a fault gone, what came up a second time may now come up only once.
                firsts = tuple(fault._replace(at=without_count(fault.at)) for fault in fewer)
                for candidate in dict.fromkeys([firsts, fewer]):
                    self._watched.clear()
                    if (smaller := judge.play(candidate)).violation:
                        return smaller
        return outcome

"""`check_saga`: search for the faults under which a saga leaves the world wrong."""

import sys
import time
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import combinations
from random import Random
from typing import Any

from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.plan import Plan
from sagafold.domain.errors import InvalidArgument
from sagafold.testing.faults import END_POINT, Fault, read_faults
from sagafold.testing.replacing import calls_in, find_handlers, plans_in
from sagafold.testing.scenario import Outcome, Scenario, Subject
from sagafold.testing.scratch import ScratchStore
from sagafold.testing.scripts import scripts_for
from sagafold.testing.simulation import Simulation, quiet_log
from sagafold.testing.verdicts import Judge, compare, tell
from sagafold.testing.views import MISSING, Difference, differences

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


class _Stage(Simulation):
    _store_class = ScratchStore


def check_saga(
    workflow: Workflow[Any],
    state: Any = None,
    *,
    reset: Callable[[], object],
    observe: Callable[[], Any],
    invariants: Iterable[Callable[[Any], object]] = (),
    signals: Mapping[str, Any] | None = None,
    awaited: Mapping[Any, Mapping[str, Any]] | None = None,
    irreversible: Iterable[str] = (),
    strict: bool = False,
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
    stay. `strict` also counts an effect whose outcome the engine could not learn.

    Every fault is tried at every point, and then random mixes until there have been `scenarios`.
    """
    __tracebackhide__ = True
    if not isinstance(workflow, Workflow):
        raise InvalidArgument(f"check_saga takes a Workflow, not {workflow!r:.80}")
    for name, count in (("scenarios", scenarios), ("inputs", inputs)):
        if type(count) is not int or count < 1:
            raise InvalidArgument(f"{name} must be at least 1, not {count!r}")
    plan, began = workflow.definition.plan, time.perf_counter()
    checks = [invariants] if callable(invariants) else list(invariants)
    if not all(map(callable, (reset, observe, *checks))):
        raise InvalidArgument("reset, observe and each invariant must be functions")
    lasting = _irreversible(plan, [irreversible] if isinstance(irreversible, str) else irreversible)
    scripts = scripts_for(plan, signals)
    subject = Subject(workflow, reset, observe, checks, scripts, lasting, awaited or {})
    faults = None if replay is None else read_faults(replay)
    with quiet_log(), _Stage([workflow]) as simulation:
        search = _Search(simulation, subject, strict, seed)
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


def _irreversible(plan: Plan, names: Iterable[str]) -> frozenset[tuple[str, str]]:
    """So is a step with no undo from a point of no return on. A group or a child stands for
    all within it."""
    names = list(names)
    found: set[tuple[str, str]] = set()
    whole: set[str] = set()
    for each in plans_in(plan):
        past_pivot = False
        for step in each.steps:
            past_pivot |= step.pivot
            named = {step.name, f"{each.name}:{step.name}"}.intersection(names)
            if named or (past_pivot and not (step.undo or step.item_undo or step.child)):
                calls = [step.call, *(b.call for b in step.branches if named or not b.undo)]
                found |= {(each.name, call.handler) for call in calls if call}
                for child in plans_in(step.child) if step.child else ():
                    found |= {(child.name, call.handler) for _, call, _ in calls_in(child)}
                whole |= named
    return frozenset(found.union(*(find_handlers([plan], n) for n in names if n not in whole)))


def _require_same(what: str, found: Iterable[Difference]) -> None:
    for difference in found:
        raise InvalidArgument(
            f"{what} different worlds: {difference}. reset() must clear all that the handlers "
            "change, and observe() must leave out times and random values"
        )


class _Search:
    def __init__(self, simulation: Simulation, subject: Subject, strict: bool, seed: int) -> None:
        self._simulation, self._subject = simulation, subject
        self._strict, self._seed = strict, seed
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
        self.inputs += 1
        judge = Judge(self._play, strict=self._strict)
        if judge.violation(judge.clean):
            outcomes: Iterable[Outcome] = [judge.clean]
        elif given is None:
            _require_same("two clean runs leave", compare(judge.clean, self._play(())))
            outcomes = self._explore(judge.clean, scenarios)
        else:
            outcomes = [self._play(given) if drawn else self._replay(given)]
        failing = next((outcome for outcome in outcomes if judge.violation(outcome)), None)
        if failing is None:
            return None
        smallest = self._shrink(failing, judge)
        replay = f"state={state!r}, " * drawn + f"replay={smallest.faults!r}"
        name, problem = self._subject.workflow.name, judge.violation(smallest)
        return SagaViolation(tell(name, state, smallest, problem, replay), state, smallest.faults)

    def never_ran(self) -> list[str]:
        plan = self._subject.workflow.definition.plan
        labels = (
            label if each is plan else f"{each.name}:{label}"
            for each in plans_in(plan)
            for label, call, _ in calls_in(each)
            if (each.name, call.handler) not in self._reached
        )
        return list(dict.fromkeys(labels))

    def _play(self, faults: Sequence[Fault]) -> Outcome:
        self.played += 1
        outcome = Scenario(self._simulation, self._subject, self._state, faults).play()
        if self._beginning is MISSING:
            self._beginning = outcome.before
        _require_same("reset() leaves", differences(self._beginning, outcome.before))
        for attempt in outcome.attempts:
            if attempt.ran and (call := attempt.job.execution.call):
                self._reached.add((attempt.workflow, call.handler))
        return outcome

    def _replay(self, faults: tuple[Fault, ...]) -> Outcome:
        """A fix may rightly remove a later point, but a replay that injects nothing is a typo."""
        outcome = self._play(faults)
        if faults and not outcome.faults:
            points = ", ".join(dict.fromkeys(option.at for option in outcome.options))
            raise InvalidArgument(f"{faults[0]!r} never applies; the points are: {points}")
        return outcome

    def _explore(self, clean: Outcome, scenarios: int) -> Iterator[Outcome]:
        """Every fault at every point, those points too that only another fault leads to.
        Then mixes: a scenario already played, with one more fault at a point that it reached."""
        end = self.played + scenarios - 2
        levels: list[list[tuple[list[Fault], list[Fault]]]] = [[] for _ in range(MOST_FAULTS + 1)]
        tried: set[frozenset[Fault]] = {frozenset()}
        covered: set[Fault] = set()

        def play(faults: list[Fault]) -> Outcome:
            tried.add(frozenset(faults))
            outcome = self._play(faults)
            if len(outcome.faults) == len(faults):
                levels[len(faults)].append((outcome.faults, outcome.options))
            return outcome

        levels[0].append(([], clean.options))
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
                firsts = tuple(fault._replace(at=fault.at.partition("#")[0]) for fault in fewer)
                for candidate in dict.fromkeys([firsts, fewer]):
                    if judge.violation(smaller := self._play(candidate)):
                        return smaller
        return outcome

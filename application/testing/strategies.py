"""Hypothesis strategies for states, definitions, fault plans and histories."""

from dataclasses import dataclass, field
from datetime import UTC
from typing import Any
from uuid import UUID

from hypothesis import strategies as st

from sagafold.api.arguments import Runnable
from sagafold.api.new_runs import workflow_and_input
from sagafold.domain.events import Event
from sagafold.domain.state import NEXT_STEP
from sagafold.testing.faults import Fault
from sagafold.testing.generating import RandomSaga, random_saga
from sagafold.testing.moves import ALL_MOVES, Moves
from sagafold.testing.outcomes import Subject
from sagafold.testing.scenario import Scenario
from sagafold.testing.scripts import scripts_for
from sagafold.testing.simulation import Simulation, quiet_log

_KEYS = st.text(max_size=8).filter(lambda key: key != NEXT_STEP)
_RANDOMS = st.randoms(use_true_random=False)


def values(max_leaves: int = 10) -> st.SearchStrategy[Any]:
    """Any value that a state can hold without a model."""
    leaves = st.one_of(
        st.none(),
        st.booleans(),
        st.integers(),
        st.floats(allow_nan=False, allow_infinity=False),
        st.text(),
        st.dates(),
        st.datetimes(timezones=st.sampled_from([None, UTC])),
        st.decimals(allow_nan=False, allow_infinity=False),
        st.uuids(),
    )
    return st.recursive(
        leaves, lambda inner: st.lists(inner) | st.dictionaries(_KEYS, inner), max_leaves=max_leaves
    )


def states(max_keys: int = 5) -> st.SearchStrategy[dict[str, Any]]:
    return st.dictionaries(_KEYS, values(), max_size=max_keys)


def definitions(**options: Any) -> st.SearchStrategy[RandomSaga]:
    """Nested definitions, each with an input, signals and a fake world. See `random_saga`."""
    return _RANDOMS.map(lambda random: random_saga(random, **options))


@st.composite
def fault_plans(
    draw: st.DrawFn,
    workflow: Runnable,
    state: Any = None,
    *,
    reset: Any = lambda: None,
    signals: Any = None,
    max_faults: int = 3,
) -> list[Fault]:
    """Faults that all strike, for `check_saga(replay=...)`. Drawing one runs the handlers."""
    defined, state = workflow_and_input(workflow, state)
    subject = Subject(defined, reset, lambda: None, scripts_for(defined, signals))
    faults: list[Fault] = []
    with quiet_log(), Simulation([defined]) as simulation:
        outcome = Scenario(simulation, subject, state, faults).play()
        for _ in range(draw(st.integers(0, max_faults))):
            more = [*faults, draw(st.sampled_from(outcome.options))]
            played = Scenario(simulation, subject, state, more).play()
            if len(played.faults) == len(more):
                outcome, faults = played, played.faults
    return faults


@dataclass
class SimulatedHistory:
    """What a real engine recorded for one saga and the runs that came of it."""

    saga: RandomSaga
    moves: list[str]
    workflow_id: UUID
    log: list[Event] = field(repr=False)
    """The events of every run, in the order of commits."""
    exported: dict[str, Any] = field(repr=False)
    """The saga and its children, as `export_workflow` gives them."""

    @property
    def streams(self) -> dict[UUID, list[Event]]:
        found: dict[UUID, list[Event]] = {}
        for event in self.log:
            found.setdefault(event.originator_id, []).append(event)
        return found


@st.composite
def histories(
    draw: st.DrawFn, sagas: st.SearchStrategy[RandomSaga] | None = None, *, max_moves: int = 40
) -> SimulatedHistory:
    """Valid histories, finished or not, with failures, crashes and every command in them."""
    saga = draw(definitions(sound=False) if sagas is None else sagas)
    saga.world.reset()
    with quiet_log(), Simulation(workers=2) as simulation:
        workflow_id = simulation.dispatch(saga.workflow, saga.state)
        moves = Moves(simulation, draw(_RANDOMS), saga.signals)
        made = moves.wander(draw(st.integers(0, max_moves)), ALL_MOVES)
        if draw(st.booleans()):
            moves.finish()
        exported = simulation.engine.export_workflow(workflow_id)
        return SimulatedHistory(saga, made, workflow_id, simulation.log(), exported)

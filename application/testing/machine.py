"""A Hypothesis state machine over a simulation, for users to subclass."""

import sys
from collections.abc import Mapping, Sequence
from contextlib import ExitStack
from random import Random
from typing import Any, ClassVar

from hypothesis import note
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, rule

from sagafold.api.arguments import Runnable
from sagafold.api.new_runs import workflow_and_input
from sagafold.testing.leaks import leaks_of
from sagafold.testing.moves import COMMANDS, MISHAPS, ORDINARY, Moves
from sagafold.testing.scripts import scripts_for
from sagafold.testing.simulation import Simulation, quiet_log
from sagafold.testing.views import differences, freeze


class SagaMachine(RuleBasedStateMachine):
    """Runs `workflow` on several workers, among crashes, expired leases and commands.

    A subclass sets `workflow`, overrides `reset` and `observe`, and adds rules and invariants
    of its own, which find the engine in `self.simulation`.
    """

    workflow: ClassVar[Runnable]
    """A workflow, or the call of a function."""
    state: ClassVar[Any] = None
    """An input, or a strategy."""
    signals: ClassVar[Mapping[str, Any]] = {}
    runs: ClassVar[int] = 1
    workers: ClassVar[int] = 2
    moves: ClassVar[Sequence[str]] = (*ORDINARY, *MISHAPS, *COMMANDS)

    def __init__(self) -> None:
        super().__init__()
        self._scripts = scripts_for(workflow_and_input(self.workflow, self.state)[0], self.signals)
        self._resources = ExitStack()
        self._resources.enter_context(quiet_log())
        self.simulation = self._resources.enter_context(Simulation(workers=self.workers))
        self.reset()
        self._before = freeze(self.observe())
        self.workflow_ids: list[Any] = []

    def reset(self) -> None:
        """Clear the fake world."""

    def observe(self) -> Any:
        """A view of the world, without what is never undone."""

    def at_rest(self) -> None:
        """Called at the end of each example. This one unwinds every run, and requires the
        world to be as it began unless the engine lists an effect whose outcome is unknown."""
        simulation, moves = self.simulation, Moves(self.simulation, Random(0), self._scripts)
        moves.finish()
        for run in simulation.views():
            if run.bug:
                raise AssertionError(f"{run.outline.name} cannot go on: {run.bug}")
            if run.parent is None:
                simulation.engine.cancel_workflow(run.id, force=True)
        for _ in simulation.views():
            moves.finish()
            moves.make("retry_compensation")
        moves.finish()
        engine, runs = simulation.engine, simulation.views()
        statuses = [engine.workflow_status(run.id) for run in runs]
        if any(effect.outcome == "unknown" for status in statuses for effect in status.unresolved):
            return
        problems = [*map(str, differences(self._before, freeze(self.observe())))]
        problems += [leak for run in runs if run.is_blocked for leak in leaks_of(engine, run.id)]
        if problems:
            raise AssertionError("\n  ".join(["after unwinding every run:", *problems]))

    @initialize(data=st.data())
    def dispatch(self, data: st.DataObject) -> None:
        for _ in range(self.runs):
            drawn = isinstance(self.state, st.SearchStrategy)
            state = data.draw(self.state, label="state") if drawn else self.state
            self.workflow_ids.append(self.simulation.dispatch(self.workflow, state))

    @rule(random=st.randoms(use_true_random=False))
    def move(self, random: Random) -> None:
        for done in Moves(self.simulation, random, self._scripts).wander(1, self.moves):
            note(f"# {done}")

    def teardown(self) -> None:
        with self._resources:
            if sys.exception() is None:  # It would hide the failure that ended this example.
                self.at_rest()

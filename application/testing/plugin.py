"""The pytest plugin. Its fixtures are prefixed, so they never clash with a project's own."""

from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

import pytest

from sagafold import Engine, Workflow, testing

if TYPE_CHECKING:
    from sagafold.testing.simulation import Simulation


@pytest.fixture
def sagafold_workflows() -> list[Workflow[Any]]:
    """The workflows that the other fixtures register. Override it with yours."""
    return []


@pytest.fixture
def sagafold_clock() -> testing.ManualClock:
    """The clock of `sagafold_engine`."""
    return testing.ManualClock()


@pytest.fixture
def sagafold_engine(
    sagafold_workflows: list[Workflow[Any]], sagafold_clock: testing.ManualClock
) -> Iterator[Engine]:
    """An engine in memory, on a clock that moves only when told to."""
    with Engine("memory://", sagafold_workflows, clock=sagafold_clock) as engine:
        yield engine


@pytest.fixture
def sagafold_simulation(sagafold_workflows: list[Workflow[Any]]) -> Iterator["Simulation"]:
    """A simulation with one worker."""
    with testing.Simulation(sagafold_workflows) as simulation:
        yield simulation

"""Tools for testing workflows.

Each name is imported when it is first used: pytest loads this package at every start, and only
`strategies` and `SagaMachine` need Hypothesis.
"""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from sagafold.infrastructure.clock import ManualClock

if TYPE_CHECKING:
    from sagafold.testing.check import Checked, SagaViolation, check_saga
    from sagafold.testing.faults import Fault
    from sagafold.testing.replacing import fail_handler, replace_handler
    from sagafold.testing.scenario import InTurn
    from sagafold.testing.simulation import Simulation
    from sagafold.testing.workers import Attempt

_MODULES = {
    "Attempt": "workers",
    "Checked": "check",
    "Fault": "faults",
    "InTurn": "scenario",
    "SagaViolation": "check",
    "Simulation": "simulation",
    "check_saga": "check",
    "fail_handler": "replacing",
    "replace_handler": "replacing",
}

__all__ = [
    "Attempt",
    "Checked",
    "Fault",
    "InTurn",
    "ManualClock",
    "SagaViolation",
    "Simulation",
    "check_saga",
    "fail_handler",
    "replace_handler",
]


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_MODULES[name]}"), name)

"""Tools for testing workflows."""

from sagafold.infrastructure.clock import ManualClock

__all__ = ["ManualClock"]

"""The typed events. Stored topics are import paths in this module."""

from typing import Any

from sagafold.domain.aggregate import WorkflowAggregate as WorkflowAggregate
from sagafold.domain.events import *  # noqa: F403
from sagafold.domain.events import TOPICS


def __getattr__(name: str) -> Any:
    """Events that are not a run's, such as holds, are defined beside their own rules."""
    try:
        return TOPICS[f"{__name__}:{name}"]
    except KeyError:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}") from None

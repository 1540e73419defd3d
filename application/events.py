"""The typed events. Stored topics are import paths in this module."""

from sagafold.domain.aggregate import WorkflowAggregate as WorkflowAggregate
from sagafold.domain.events import *  # noqa: F403
from sagafold.domain.operations import BatchFinished as BatchFinished
from sagafold.domain.operations import BatchStarted as BatchStarted
from sagafold.domain.operations import WorkflowHeld as WorkflowHeld
from sagafold.domain.operations import WorkflowReleased as WorkflowReleased

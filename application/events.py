"""The typed events. Stored topics are import paths in this module."""

from sagafold.domain.aggregate import WorkflowAggregate as WorkflowAggregate
from sagafold.domain.events import *  # noqa: F403
from sagafold.domain.operations import BatchFinished as BatchFinished
from sagafold.domain.operations import BatchStarted as BatchStarted
from sagafold.domain.operations import WorkflowHeld as WorkflowHeld
from sagafold.domain.operations import WorkflowReleased as WorkflowReleased
from sagafold.domain.schedules.events import EarlierTicks as EarlierTicks
from sagafold.domain.schedules.events import ScheduleBackfilled as ScheduleBackfilled
from sagafold.domain.schedules.events import ScheduleDeclared as ScheduleDeclared
from sagafold.domain.schedules.events import SchedulePaused as SchedulePaused
from sagafold.domain.schedules.events import ScheduleRemoved as ScheduleRemoved
from sagafold.domain.schedules.events import ScheduleResumed as ScheduleResumed
from sagafold.domain.schedules.events import ScheduleTriggered as ScheduleTriggered
from sagafold.domain.schedules.events import TicksPruned as TicksPruned
from sagafold.domain.schedules.events import TicksSkipped as TicksSkipped
from sagafold.domain.schedules.events import TickStarted as TickStarted

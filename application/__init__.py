"""sagafold: an event-sourced workflow engine with compensation and rewind."""

from sagafold import commands, events
from sagafold.api.arguments import workflow_id_for
from sagafold.api.counting import Counts
from sagafold.api.dispatching import NewRun
from sagafold.api.limit_use import LimitUse
from sagafold.api.open_effects import EffectPage
from sagafold.api.plans import CommandPlan
from sagafold.api.reading import RunHistory
from sagafold.api.schedule import Schedule
from sagafold.api.subscription import Subscription
from sagafold.api.unclaimed import Unclaimed
from sagafold.api.watching import Watch
from sagafold.audit.checkpoint import Checkpoint
from sagafold.audit.erasure import Erased
from sagafold.audit.findings import InvalidFile, Problem, Rebuilt, Verification
from sagafold.audit.history_file import read_history, verify_export
from sagafold.audit.interventions import Intervention
from sagafold.audit.retention import Kept, Pruned
from sagafold.domain.attention import Attention
from sagafold.domain.definition.builder import Workflow
from sagafold.domain.definition.handlers import NO_EFFECT, Compensation, StepHandler
from sagafold.domain.definition.limit import Limit
from sagafold.domain.definition.policies import RetryPolicy, Step
from sagafold.domain.definition.restart import Restart
from sagafold.domain.errors import (
    AmbiguousId,
    ChildFailed,
    CodeMismatch,
    CommandRefused,
    DecisionRequired,
    DefinitionError,
    InvalidArgument,
    KeyConflict,
    LimitExceeded,
    PermanentError,
    Rejected,
    ResultTimeout,
    RetryAfter,
    SagafoldError,
    SnapshotNotFound,
    StateError,
    StepFailed,
    StoreError,
    StoreUnavailable,
    VersionConflict,
    WaitTimedOut,
    WorkflowBlocked,
    WorkflowCancelled,
    WorkflowFailed,
    WorkflowNotFound,
)
from sagafold.domain.run import Status
from sagafold.domain.state import END, Limits
from sagafold.engine import AsyncEngine, Engine
from sagafold.functions.groups import first, gather, undo_on_error
from sagafold.functions.recorded import changed, new_id, now, publish
from sagafold.functions.restarting import restart
from sagafold.functions.steps import step
from sagafold.functions.waits import sleep, wait_for_approval, wait_for_signal, wait_for_workflow
from sagafold.functions.workflows import run_workflow, workflow
from sagafold.host import WithWorkflows
from sagafold.infrastructure.clock import Clock
from sagafold.projections.batches import BatchReport, Hold
from sagafold.projections.diff import StateDiff
from sagafold.projections.effects import Effect
from sagafold.projections.log import LogEntry
from sagafold.projections.rewind_plan import RewindPlan
from sagafold.projections.schedules import ScheduleStatus, Tick
from sagafold.projections.statistics import StepStatistics
from sagafold.projections.status import UnreadSignal, WorkflowStatus
from sagafold.projections.summary import WorkflowPage, WorkflowSummary
from sagafold.projections.timeline import TimelineEntry
from sagafold.worker.context import Context, context
from sagafold.worker.live_workers import WorkerInfo

__all__ = [
    "END",
    "NO_EFFECT",
    "AmbiguousId",
    "AsyncEngine",
    "Attention",
    "BatchReport",
    "Checkpoint",
    "ChildFailed",
    "Clock",
    "CodeMismatch",
    "CommandPlan",
    "CommandRefused",
    "Compensation",
    "Context",
    "Counts",
    "DecisionRequired",
    "DefinitionError",
    "Effect",
    "EffectPage",
    "Engine",
    "Erased",
    "Hold",
    "Intervention",
    "InvalidArgument",
    "InvalidFile",
    "Kept",
    "KeyConflict",
    "Limit",
    "LimitExceeded",
    "LimitUse",
    "Limits",
    "LogEntry",
    "NewRun",
    "PermanentError",
    "Problem",
    "Pruned",
    "Rebuilt",
    "Rejected",
    "Restart",
    "ResultTimeout",
    "RetryAfter",
    "RetryPolicy",
    "RewindPlan",
    "RunHistory",
    "SagafoldError",
    "Schedule",
    "ScheduleStatus",
    "SnapshotNotFound",
    "StateDiff",
    "StateError",
    "Status",
    "Step",
    "StepFailed",
    "StepHandler",
    "StepStatistics",
    "StoreError",
    "StoreUnavailable",
    "Subscription",
    "Tick",
    "TimelineEntry",
    "Unclaimed",
    "UnreadSignal",
    "Verification",
    "VersionConflict",
    "WaitTimedOut",
    "Watch",
    "WithWorkflows",
    "WorkerInfo",
    "Workflow",
    "WorkflowBlocked",
    "WorkflowCancelled",
    "WorkflowFailed",
    "WorkflowNotFound",
    "WorkflowPage",
    "WorkflowStatus",
    "WorkflowSummary",
    "changed",
    "commands",
    "context",
    "events",
    "first",
    "gather",
    "new_id",
    "now",
    "publish",
    "read_history",
    "restart",
    "run_workflow",
    "sleep",
    "step",
    "undo_on_error",
    "verify_export",
    "wait_for_approval",
    "wait_for_signal",
    "wait_for_workflow",
    "workflow",
    "workflow_id_for",
]

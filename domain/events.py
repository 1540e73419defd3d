"""The events of a run: flat, frozen dataclasses that pydantic checks.

Users' data is always one encoded string (see `state.pack` and `values`), times are microseconds
since the epoch, and a field at its default is not stored. So names and defaults are part of the
stored format: add fields, and never change one.
"""

from typing import Literal

from sagafold.domain.event_base import AGGREGATE_TOPIC as AGGREGATE_TOPIC
from sagafold.domain.event_base import TOPICS as TOPICS
from sagafold.domain.event_base import Commanded as Commanded
from sagafold.domain.event_base import EarlierEvents, EarlierEventsPruned, event, with_fields
from sagafold.domain.event_base import Event as Event
from sagafold.domain.event_base import Signature as Signature
from sagafold.domain.event_base import unchecked as unchecked

FORMAT = 2
# The life of a run


@event
class WorkflowStarted(Commanded):
    format: int
    definition: str
    limits: str
    state: str = ""
    queue: str = "default"
    priority: int = 0
    not_before: int = 0
    exclusive: str | None = None
    parent: str | None = None
    started_by: str | None = None
    trace: str | None = None
    # A child knows its ancestors' names, whether an undo or a pivot of theirs is over it, and
    # whether its parent deals with its failure.
    lineage: tuple[str, ...] = ()
    covered: bool = False
    supervised: bool = False
    depth: int = 0
    # A fork starts just after `step` of the run it was forked from.
    forked_from: str | None = None
    step: int = -1
    jump: int | None = None
    patch: str = ""
    upgraded: bool = False
    pivots: int = 0
    # The fork of a function inherits calls in place of a position.
    calls: str = ""
    # For a dispatch with a key, a JSON object with a digest of each value that the caller gave.
    input_digests: str = ""
    # A JSON object.
    tags: str = ""


@event
class ExclusiveKeyWanted(Event):
    """A child has more to undo, and its family has given up the key. It joins the line itself."""

    exclusive: str


@event
class ExclusiveKeyTaken(Event):
    """The runs that were ahead of it in the line for its exclusive key have finished."""


@event
class WorkflowCompleted(Event):
    """`result` is what a function returned."""

    result: str | None = None


@event
class WorkflowRestarted(Event):
    """The run begins its `round` with this `state`, and with a `definition` if that is newer."""

    round: int
    state: str = ""
    definition: str | None = None


@event
class WorkflowFailed(Event):
    """A retry of a function takes up the calls that `failed`, and abandons those to `redo`."""

    error: str
    unwind: bool = False
    deadline: bool = False
    classes: tuple[str, ...] = ()
    failed: tuple[str, ...] = ()
    redo: tuple[str, ...] = ()


@event
class WorkflowCancelled(Commanded):
    force: bool = False


@event
class WorkflowStopped(Commanded):
    """A child that its parent no longer waits for. It keeps its ledger."""


@event
class WorkflowRetried(Commanded):
    """`keep` accepts that all that stands may happen again, and `repeat` that those named may."""

    keep: bool = False
    repeat: tuple[str, ...] = ()


PauseCause = Literal["command", "parent", "original"]
"""A fork is paused when what it rests on is undone in its "original"."""


@event
class WorkflowPaused(Commanded):
    cause: PauseCause = "command"


@event
class WorkflowResumed(Commanded):
    cause: PauseCause = "command"


@event
class WorkflowRewound(Commanded):
    """`keep` and `repeat` are as in a retry. `state` is a new input, which a parent gives a child
    that it runs again. The defaults of `keep` and `signals` are what format 1 always did."""

    step: int
    mark: int
    compensate: bool = False
    force: bool = False
    patch: str = ""
    definition: str | None = None
    keep: bool = True
    repeat: tuple[str, ...] = ()
    signals: Literal["drop", "keep", "replay"] = "drop"
    state: str | None = None
    # For a function: the calls that are dropped, one a line, and a new `result` for `call`.
    calls: str | None = None
    call: str = ""
    result: str | None = None

    @property
    def dropped(self) -> list[str] | None:
        return None if self.calls is None else self.calls.splitlines()


@event
class WorkflowChecked(Event):
    """A worker has replayed the function's body, and its code fits the run."""


@event
class ValueDrawn(Event):
    """What `now()`, `new_id()` or `changed()` gave a body."""

    call: str
    value: str


@event
class StatePublished(Event):
    changes: str


@event
class CallsAbandoned(Event):
    """They are stopped and undone, because their `block` failed or they `lost` a race."""

    block: str
    calls: tuple[str, ...] = ()
    lost: bool = False


@event
class WorkflowForked(Event):
    """The run `fork` rests on the effects that had ended by the version `basis`."""

    fork: str
    basis: int


StallCause = Literal["code", "decision", "handler", "hung"]


@event
class WorkflowStalled(Event):
    """The run cannot go on as things are. `code` names the build that could not take it."""

    cause: StallCause
    error: str
    code: str = ""


@event
class TimerMoved(Event):
    """Holds have stopped the clock of the deadline, or of a `visit`, for `held` microseconds in
    all. It stays stopped while any of `holds` is held."""

    held: int
    visit: int = 0
    holds: tuple[str, ...] = ()


@event
class DefaultsAdded(Event):
    """The state's model has gained fields since the run began."""

    changes: str


@event
class WorkflowImported(Commanded):
    """The run is a copy for inspection, and never runs."""


@event
class WorkflowPruned(Commanded):
    """A tombstone: all that is left of a run whose earlier events were deleted."""

    workflow: str
    outcome: str
    last_hash: str
    dispatch_key: str | None = None
    interventions: str = ""
    erased: bool = False
    # By these an erasure still finds it, and goes on to the runs that it began.
    source: str | None = None
    tag_digests: tuple[str, ...] = ()


@event
class EarlierRounds(EarlierEvents):
    """It has what the pruned rounds `carried` into the restart that follows."""

    definition: str
    carried: str


@event
class RoundsPruned(EarlierEventsPruned):
    rounds: int


STAND_INS = (WorkflowPruned, EarlierRounds)
"""The events that a run's stream can begin with once its first ones have been deleted."""


# Attempts. `step` is a place among the run's steps. An execution's number is the version of the
# event that first started it; 0 stands for the step as a whole, where no handler runs. A visit is
# one pass through a step, numbered in the same way; 0 stands for the only one under way.

Cause = Literal[
    "error",
    "permanent",
    "declined",
    "settled",
    "absent",
    "result",
    "timeout",
    "crash",
    "conflict",
    "unstarted",
    "unreadable",
    "dropped",
    "hung",
    "child",
]
"""A "declined" attempt had no effect, and may be repeated. No attempt under the key had one if
the handler says it is "settled", or if a lookup finds it "absent"."""


@with_fields
class AttemptStarted(Event):
    step: int
    execution: int = 0
    attempt: int = 1
    claim: str = ""
    build: str | None = None
    child: str | None = None


@with_fields
class AttemptEnded(Event):
    """`keyed` if the handler read its key. For a child, `summary` is that of its effects; format 1
    had only `pivot`."""

    step: int
    execution: int = 0
    visit: int = 0
    cost: float = 0
    saved: tuple[str, ...] = ()
    keyed: bool = False
    summary: tuple[str, ...] = ()
    pivot: bool = False


@with_fields
class AttemptFailed(AttemptEnded):
    """`result` is what could be kept of one that was refused."""

    error: str
    cause: Cause = "error"
    retry_at: int | None = None
    result: str | None = None
    classes: tuple[str, ...] = ()


@event
class StepStarted(AttemptStarted):
    """A function's `call` has its own `input`, of which some arguments are `defaults`. The first
    call of a step `declares` it."""

    size: int = 1
    until: int | None = None
    targets: tuple[str, ...] = ()
    visit: int = 0
    call: str = ""
    input: str = ""
    defaults: tuple[str, ...] = ()
    declares: str = ""


@event
class RunsStarted(Event):
    """More of the runs of a `start_workflow` that has too many for one commit."""

    step: int
    targets: tuple[str, ...] = ()
    visit: int = 0


@event
class StepCompleted(AttemptEnded):
    """`changes` leaves out what a group's parts have already stored."""

    changes: str = ""
    jump: int | None = None


@event
class StepFailed(AttemptFailed):
    pass


@event
class StepSkipped(Event):
    step: int
    jump: int | None = None
    timed_out: bool = False
    visit: int = 0


@event
class StepDiverted(Event):
    """Its attempts have ended, and the run goes to its `on_error` with the error in `changes`."""

    step: int
    jump: int
    changes: str = ""


@event
class PartStarted(AttemptStarted):
    """A branch of a `parallel`, or an item of a `for_each`."""

    part: int
    visit: int = 0


@event
class PartCompleted(AttemptEnded):
    """`kept` names keys that a branch returned with the values they already had, which its undo
    gets as they were. If it returned the `whole` state, they are not named."""

    result: str = ""
    kept: tuple[str, ...] = ()
    whole: bool = False


@event
class PartFailed(AttemptFailed):
    pass


@event
class ExecutionInterrupted(AttemptFailed):
    """The worker that ran the attempt died or lost its lease."""


@event
class ExecutionDropped(AttemptFailed):
    """The execution is no longer wanted, and gets no further attempt."""


@event
class LookupStarted(AttemptStarted):
    pass


@event
class LookupFailed(AttemptFailed):
    pass


@event
class EffectNotFound(AttemptFailed):
    """The lookup says that the step did not happen."""


@event
class LateResultRecorded(AttemptEnded):
    """A result that came too late for its step. `awaited` if it also ends its execution, and
    `adoptable` if only a lost lease made it late, so that the step can still take it.

    With an `error` there is no result: the attempt ended in doubt, after its effect had been
    undone or found absent.

    An effect of an earlier round is no longer in the ledger, so its `site` and `generation`, of
    which its key is made, are given again.
    """

    result: str = ""
    awaited: bool = False
    error: str | None = None
    adoptable: bool = False
    next_step: str | None = None
    site: str = ""
    generation: int = 0


@event
class ChildChanged(Event):
    """The effects of a child that the run no longer waits for have a new `summary`."""

    step: int
    effect: int
    summary: tuple[str, ...] = ()
    landed: bool = False
    """One of them has landed again, after the undo that stands for the child had begun."""


@event
class ProgressRecorded(Event):
    step: int
    execution: int
    checkpoint: str


@event
class LoopChecked(Event):
    step: int
    again: bool = False


# Signals


@event
class SignalReceived(Commanded):
    name: str
    payload: str = "null"


@event
class SignalRefused(Commanded):
    """It was sent early or in its sender's transaction, and the run could not take it."""

    name: str
    error: str
    payload: str = "null"


@event
class SignalConsumed(Event):
    step: int
    name: str
    signal: int
    visit: int = 0


@event
class SignalsPassedOver(Event):
    """The signals so far do not satisfy the wait. They are kept for later ones."""

    step: int
    error: str | None = None
    visit: int = 0


@event
class SignalUnfit(Event):
    """The build `code` could not take the signal. Another build is offered it again."""

    step: int
    signal: int
    error: str
    code: str = ""


@event
class SignalDismissed(Commanded):
    signal: int


# Unwinding. `effect` is the number of the execution or visit that is undone. Format 1 had `entry`
# in its place, which counted the entries of the ledger.


@event
class CompensationStarted(AttemptStarted):
    effect: int = 0
    entry: int | None = None


@event
class Compensated(AttemptEnded):
    """In format 1, `partly` stood for the `summary` of a child that left something unresolved."""

    effect: int = 0
    entry: int | None = None
    partly: bool = False


@event
class CompensationFailed(AttemptFailed):
    pass


@event
class HookStarted(AttemptStarted):
    """`on_cancel` or `on_deadline`."""

    effect: int = 0
    entry: int | None = None


@event
class HookCompleted(AttemptEnded):
    effect: int = 0
    entry: int | None = None


@event
class HookFailed(AttemptFailed):
    pass


@event
class UndoneByParent(Event):
    """An undo of the parent's has answered for all that the run did."""


@event
class CompensationRetried(Commanded):
    pass


@event
class CompensationSkipped(Commanded):
    """With no effect named, what was given up is a hung step, or something in a child."""

    effect: int = 0
    entry: int | None = None


Resolution = Literal["absent", "reversed", "happened"]


@event
class EffectResolved(Commanded):
    effect: int = 0
    entry: int | None = None
    outcome: Resolution | None = None
    result: str | None = None
    next_step: str | None = None


@event
class ResolvedInChild(Commanded):
    """The run was told to resolve the effect of the step `site`, and a descendant records that."""

    site: str


@event
class UnwindingFinished(Event):
    pass

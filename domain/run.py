"""The folded state of one run."""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from enum import StrEnum
from hashlib import blake2b
from typing import Literal

from msgspec import Struct, field

from sagafold.domain.definition.plan import AnyStep, Call, Delay, Plan, SignalWait, awaited_child
from sagafold.domain.effects.effect import Effect, Site
from sagafold.domain.effects.keys import first_generation, key_for
from sagafold.domain.effects.ledger import Ledger
from sagafold.domain.events import Commanded, PauseCause, StallCause
from sagafold.domain.history import History
from sagafold.domain.inbox import Inbox
from sagafold.domain.programs.calls import CallProgress
from sagafold.domain.programs.progress import PlanProgress
from sagafold.domain.state import Limits, State, as_value

Phase = Literal["busy", "waiting", "settled"]
"""As much as one run needs to know of another to decide whether to read it."""
Purpose = Literal["run", "lookup", "undo"]


class Status(StrEnum):
    RUNNING = "running"
    WAITING_FOR_SIGNAL = "waiting_for_signal"
    WAITING_FOR_WORKFLOWS = "waiting_for_workflows"
    PAUSED = "paused"
    COMPLETED = "completed"
    FAILED = "failed"
    CANCELLED = "cancelled"


class Origin(Struct, frozen=True, gc=False):
    """Where a run came from, and what it was dispatched with. None of it ever changes."""

    format: int = 0
    created_at: int = 0
    limits: Limits = Limits()
    queue: str = "default"
    priority: int = 0
    not_before: int = 0
    exclusive: str | None = None
    dispatch_key: str | None = None
    input_digests: str = ""
    trace: str | None = None
    parent: str | None = None
    started_by: str | None = None
    forked_from: str | None = None
    lineage: tuple[str, ...] = ()
    covered: bool = False
    supervised: bool = False
    past_pivot: bool = False
    tags: str = ""
    source: str | None = None
    """The run that it was forked from or detached by. For a tombstone, also its parent."""
    tag_digests: tuple[str, ...] = ()
    """What a pruned run keeps of its tags."""
    depth: int = 0


class Execution(Struct, gc=False):
    """The attempts at one handler, which brings an effect about, looks it up or undoes it."""

    id: int
    effect: int
    purpose: Purpose
    call: Call
    attempt: int = 0
    running: int = 0
    """The version that started the attempt now running. It is the fence: a result counts
    only if it comes from that attempt."""
    timeout_at: int | None = None
    retry_at: int = 0
    repeat: bool = False
    """The last attempt was lost through no fault of its own, and does not count."""
    crashed: tuple[int, ...] = ()
    """The attempts whose worker died or lost its lease, by the versions that started them."""
    conflicts: int = 0


class Timer(Struct, gc=False):
    since: int
    at: int
    held: int = 0
    """How much later holds have made it."""
    holds: tuple[str, ...] = ()
    """It does not fire while any of these workflows is held."""


class Visit(Struct, gc=False):
    """One pass through one step, from its start until it completes or is abandoned."""

    id: int
    step: AnyStep
    site: Site
    base: int
    """The mark that holds its input."""
    size: int = 1
    need: int = 1
    """How many of its `size` parts must succeed."""
    whole: int = 0
    """The effect of the step as a whole, if it has one beside those of its parts."""
    timer: Timer | None = None
    targets: tuple[str, ...] = ()
    labels: list[str] = []
    cursor: int = 0
    """The first part that has not been reached."""
    again: list[int] = []
    """The parts before `cursor` that have yet to start, in order."""
    under_way: int = 0
    winners: dict[int, int] = {}
    """The effect of each part that has succeeded."""
    result_bytes: int = 0
    failed: dict[int, int] = {}
    error: str | None = None
    broken: bool = False
    """The step as a whole has failed."""
    halted: bool = False
    """A failure, a cancel or a rewind of the run has stopped it."""
    examined: int = 0
    """The signals up to this version do not end the wait."""
    classes: tuple[str, ...] = ()
    """Those of the error, if the step has failed as a whole."""

    @property
    def index(self) -> int:
        return self.site.step

    @property
    def is_won(self) -> bool:
        return len(self.winners) >= self.need

    @property
    def is_lost(self) -> bool:
        return self.size - len(self.failed) < self.need


class Stall(Struct, frozen=True, gc=False):
    cause: StallCause
    error: str
    since: int
    tried: tuple[str, ...] = ()
    """The builds that could not go on with the run."""

    @property
    def stops_the_clock(self) -> bool:
        return self.cause in ("code", "decision")


class Fork(Struct, frozen=True, gc=False):
    id: str
    basis: int
    version: int

    def rests_on(self, effect: Effect) -> bool:
        was_current = not effect.left_at or effect.left_at > self.version
        return effect.counted and effect.order <= self.basis and was_current


class Place(Struct, frozen=True, gc=False):
    """Where a run is in the line for its exclusive key."""

    key: str
    state: Literal["waits", "holds", "left"]
    joined: int
    """The version by which it last joined the line."""
    since: int
    """The version since which it has been in this state."""


class PastWait(Struct, gc=False):
    """A time in which the run waited for others, whose holds then stopped its clock."""

    targets: tuple[str, ...]
    visit: int
    since: int
    until: int | None = None


class Format1(Struct):
    """What it takes to read the events that named an effect by its place in the ledger."""

    places: list[int] = []
    entered: dict[int, int] = {}
    doubted: set[int] = set()
    cut_off: set[int] = set()


def command_id(kind: type[Commanded], key: str, signal: str = "") -> str:
    """A command's idempotency key counts per kind of command, and per signal name."""
    return f"{kind.NAME}/{signal}/{key}"


def command_digest(command: str) -> bytes:
    return blake2b(command.encode(errors="surrogatepass"), digest_size=8).digest()


class Run(Struct):
    id: str
    plan: Plan = Plan("", ())
    origin: Origin = Origin()
    limits: Limits = Limits()
    """Those that it was dispatched with, tightened by the plan's budget."""
    version: int = 0
    updated_at: int = 0
    inert: Literal["imported", "pruned", "erased"] | None = None
    commands: set[str] = set()
    earlier_commands: bytes = b""
    """The digests of the `commands` of earlier rounds, end to end."""
    format_1: Format1 | None = None
    round: int = 1

    outcome: Literal["completed", "failed", "cancelled"] | None = None
    result: bytes | None = None
    """What a function returned."""
    error: str | None = None
    classes: tuple[str, ...] = ()
    failed_at: int | None = None
    ended_at: int = 0
    """When it last completed, failed, or was stopped or rewound."""
    pauses: tuple[PauseCause, ...] = ()
    stall: Stall | None = None
    deadline: Timer | None = None
    place: Place | None = None
    cost: float = 0

    progress: PlanProgress | CallProgress = field(default_factory=PlanProgress)
    history: History = field(default_factory=History)
    inbox: Inbox = field(default_factory=Inbox)
    visits: dict[int, Visit] = {}
    sleeps: list[tuple[int, int]] = []
    """The visits that only wait for a time, each after that time, earliest first."""
    executions: dict[int, Execution] = {}
    checkpoints: dict[int, bytes] = {}
    children: dict[int, str] = {}
    """Those whose outcome it has not taken in, by their effects."""
    past_waits: list[PastWait] = []
    forks: list[Fork] = []

    ledger: Ledger = field(default_factory=Ledger)
    unwinding: Literal["none", "running", "done"] = "none"
    unwound: bool = False
    """A cancel or a failure has called for the undo of the whole ledger."""
    undoing: int | None = None
    blocked: str | None = None
    amended: bool = False
    """Its effects have changed in a way that a parent may not be watching for."""

    def become(self, other: "Run") -> None:
        """In place, since whoever is deciding about this run holds on to it."""
        for name in Run.__struct_fields__:
            setattr(self, name, getattr(other, name))

    def has_had(self, command: str) -> bool:
        earlier = self.earlier_commands
        return command in self.commands or bool(earlier and command_digest(command) in earlier)

    @property
    def paused(self) -> bool:
        return bool(self.pauses)

    @property
    def is_over(self) -> bool:
        """It has ended, and no retry can take it up again."""
        return self.unwound or self.outcome in ("completed", "cancelled")

    @property
    def is_tombstone(self) -> bool:
        return self.inert in ("pruned", "erased")

    @property
    def final_value(self) -> bytes:
        """What a run that awaits this one gets."""
        return self.result or as_value(self.history.state)

    @property
    def awaits_check(self) -> bool:
        """Nothing is undone for a rewind until a worker has tried the values that it gave."""
        return self.outcome is None and self.progress.unchecked

    @property
    def step_name(self) -> str | None:
        step = None if self.outcome == "completed" else self.progress.upcoming(self.plan)
        return step.name if step else None

    @property
    def status(self) -> Status:
        if self.outcome:
            return Status(self.outcome)
        if self.pauses:
            return Status.PAUSED
        status = Status.RUNNING
        for visit in self.visits.values():
            if isinstance(visit.step, SignalWait) and not self.has_news_for(visit):
                status = Status.WAITING_FOR_SIGNAL
            elif visit.step.kind == "workflows" or awaited_child(visit.step):
                status = Status.WAITING_FOR_WORKFLOWS
            else:
                return Status.RUNNING
        return status

    @property
    def compensation(self) -> Literal["none", "running", "blocked", "done"]:
        return "blocked" if self.blocked is not None else self.unwinding

    @property
    def is_in_line(self) -> bool:
        """It waits for its exclusive key."""
        return self.place is not None and self.place.state == "waits"

    @property
    def is_settled(self) -> bool:
        if self.outcome is None:
            return False
        if self.inert or self.blocked is not None:
            return True
        stopping = any(self.ledger[child].visit not in self.visits for child in self.children)
        return not (self.unwinding == "running" or self.executions or stopping)

    @property
    def phase(self) -> Phase:
        if self.outcome and self.is_settled:
            return "settled"
        if self.place and self.is_in_line:
            return "waiting"
        awaits = not self.outcome and (self.children or self.past_waits) and self.awaited()
        return "waiting" if awaits else "busy"

    def key(self, effect: Effect) -> str:
        if self._has_old_key(effect):
            return f"{self.id}.{effect.generation}"
        return key_for(self.id, effect.site, effect.generation)

    def undo_key(self, effect: Effect) -> str:
        if self._has_old_key(effect):
            return f"{self.id}.{effect.undo_id}"
        return key_for(self.id, effect.site, effect.generation, f"undo{effect.reruns or ''}")

    def _has_old_key(self, effect: Effect) -> bool:
        return self.origin.format == 1 and effect.generation < first_generation(2)

    def key_of(self, execution: Execution) -> str:
        effect = self.ledger[execution.effect]
        return self.undo_key(effect) if execution.purpose == "undo" else self.key(effect)

    def signal_key(self, version: int) -> str:
        return f"{self.id}.signal-{version}"

    def visit(self, number: int) -> Visit | None:
        """The visit that an event names, where 0 stands for the only one."""
        return self.visits.get(number) if number else next(iter(self.visits.values()), None)

    def wakeful_visits(self) -> Iterable[Visit]:
        """All but the sleeps that must wait for an earlier one to end."""
        visits, sleeps = self.visits, self.sleeps
        if len(sleeps) < 2:
            return visits.values()
        first = visits[sleeps[0][1]]
        if len(sleeps) == len(visits):
            return [first]
        return [each for each in visits.values() if type(each.step) is not Delay or each is first]

    def close_visit(self, visit: Visit, now: int) -> None:
        del self.visits[visit.id]
        if visit.timer and isinstance(visit.step, Delay):
            del self.sleeps[bisect_left(self.sleeps, (visit.timer.at, visit.id))]
        for wait in reversed(self.past_waits) if visit.targets else ():
            if wait.visit == visit.id:
                wait.until = now
                return

    def input_of(self, visit: Visit) -> State:
        """The state that a step started from. Callers must not change it."""
        history = self.history
        return history.state if visit.base == history.head else history.state_at(visit.base)

    def has_result(self, effect: Effect, value: bytes) -> bool:
        return effect.result is not None and self.history.value_of(effect, effect.result) == value

    def wants(self, effect: Effect) -> bool:
        """Whether the run still has a use for this effect's result."""
        visit = self.visits.get(effect.visit)
        return visit is not None and self.outcome is None and not (visit.is_won or visit.is_lost)

    def is_released(self, effect: Effect) -> bool:
        """Whether not even a retry would have a use for it."""
        visit = self.visits.get(effect.visit)
        if visit is None or effect.fate != "standing":
            return True
        return visit.is_won or self.outcome == "cancelled"

    def under_way(self) -> Iterator[Effect]:
        """The effects whose handler or child has not ended."""
        for execution in self.executions.values():
            if execution.purpose != "undo":
                yield self.ledger[execution.effect]
        yield from map(self.ledger.__getitem__, self.children)

    def failed_parts(self) -> Iterator[Effect]:
        """What the steps under way have failed on."""
        for visit in self.visits.values():
            yield from map(self.ledger.__getitem__, visit.failed.values())

    def awaited(self) -> list[str]:
        """The runs that the steps under way wait for."""
        visits, ledger = self.visits, self.ledger
        children = [child for n, child in self.children.items() if ledger[n].visit in visits]
        return children + [target for visit in visits.values() for target in visit.targets]

    def watched(self) -> list[str]:
        """All the runs whose settling may give this one something to do."""
        targets = [target for visit in self.visits.values() for target in visit.targets]
        return [*self.children.values(), *filter(None, [self.child_being_undone]), *targets]

    @property
    def child_being_undone(self) -> str | None:
        effect = None if self.undoing is None else self.ledger[self.undoing]
        return effect.child if effect and effect.remedy == "child" else None

    def spare_completions(self, unsettled: int) -> int:
        """How many of the `unsettled` runs that it watches can complete and change nothing."""
        visit = self.visit(0)
        if len(self.visits) != 1 or self.children or self.executions or self.undoing:
            return 0
        assert visit
        return max(0, visit.need - (visit.size - unsettled) - 1)

    def has_news_for(self, visit: Visit) -> bool:
        """Whether it is a wait for signals, and some have come that it has not examined."""
        step = visit.step
        if not isinstance(step, SignalWait) or visit.broken:
            return False
        return self.inbox.has_news(step.signals, visit.need, visit.examined)

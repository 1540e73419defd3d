"""What will not get right by itself, and what a person can do about it."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Literal

from sagafold.domain.definition.plan import SignalWait
from sagafold.domain.fold.signals import is_undone
from sagafold.domain.inbox import Signal
from sagafold.domain.run import Run

Reason = Literal[
    "blocked", "unresolved", "failed", "code", "decision", "handler", "hung", "signal", "fork"
]

_ADVICE: dict[Reason, str] = {
    "blocked": "Fix the cause and call retry_compensation. If you undo it by hand, resolve it as "
    '"reversed". To give it up, call skip_compensation.',
    "unresolved": 'Check the other system, and resolve each as "absent", "happened" or "reversed".',
    "failed": "Fix the cause and retry the run, or rewind or cancel it.",
    "code": "Deploy a fix or roll back, and it goes on by itself. Or rewind or cancel it.",
    "decision": "Resolve the effect, or rewind with repeat= to accept that it happens again.",
    "handler": "Start a worker that has it, or upgrade or cancel the run.",
    "hung": "Stop its worker, or call skip_compensation to go on without its result.",
    "signal": "Deploy code that can take it, send it again, or rewind with replay_signals=True. "
    "Once it has been dealt with, resolve it by its key.",
    "fork": "Cancel the fork, or resume it if it can do without that effect.",
}


@dataclass(frozen=True)
class Attention:
    reason: Reason
    message: str

    @property
    def advice(self) -> str:
        return _ADVICE[self.reason]


def first_reason(run: Run) -> Reason | None:
    """This is asked at every commit, and most runs plainly have none."""
    inbox = run.inbox
    troubled = run.stall or run.ledger.open or run.blocked is not None or run.pauses
    has_signals = (
        inbox.unfit or inbox.spent or inbox.refused or (inbox.unread and _was_stopped(run))
    )
    if not (troubled or has_signals or run.outcome == "failed"):
        return None
    return next((each.reason for each in attention_of(run)), None)


def attention_of(run: Run) -> Iterator[Attention]:
    """The most pressing first."""
    if run.inert:
        return
    ledger = run.ledger
    if run.blocked is not None and run.undoing is not None:
        name = ledger[run.undoing].site.name
        yield Attention("blocked", f"the undo of {name} is blocked: {run.blocked}")
    if ledger.open and "unresolved" in ledger.open.values():
        doubts = (
            ledger[n].site.name for n, reason in ledger.open.items() if reason == "unresolved"
        )
        names = ", ".join(list(dict.fromkeys(doubts))[:10])
        yield Attention("unresolved", f"nobody knows what became of {names}")
    if run.outcome == "failed" and not (run.unwound or run.origin.supervised):
        yield Attention("failed", f"it failed, and what it did still stands: {run.error}")
    if run.stall:
        yield Attention(run.stall.cause, run.stall.error)
    if run.inbox.unread or run.inbox.spent or run.inbox.refused:
        for signal, problem in troubled_signals(run):
            yield Attention("signal", f"the signal {signal.name!r} {problem}")
    if "original" in run.pauses and run.outcome != "completed":
        original = run.origin.forked_from
        yield Attention("fork", f"it rests on an effect that {original} has undone")


def troubled_signals(run: Run) -> Iterator[tuple[Signal, str]]:
    inbox, visits = run.inbox, run.visits.values()
    for signal, error in inbox.refused:
        yield signal, f"was refused: {error}"
    ended = _was_stopped(run)
    if inbox.unfit or ended:
        # The wait that a run is at reads its signals before the run is unwound.
        pending = run.unwinding != "done" and any(map(run.has_news_for, visits))
        for signal in inbox.every_unread():
            if signal.version in inbox.unfit:
                yield signal, f"could not be taken: {inbox.unfit[signal.version]}"
            elif ended and not pending:
                yield signal, "was still unread when the run was stopped"
    waits = (visit.step for visit in visits if isinstance(visit.step, SignalWait))
    missing = {name for wait in waits for name in wait.signals} - inbox.unread.keys()
    for taken in inbox.spent if run.outcome is None else ():
        if taken.signal.name in missing and not is_undone(run, taken):
            yield taken.signal, "was consumed before a rewind, and the run waits for it again"


def _was_stopped(run: Run) -> bool:
    """A child that its parent has let go is cancelled without being unwound."""
    return run.unwound or run.outcome == "cancelled"

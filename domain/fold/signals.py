"""How signals come, are consumed, and outlast a rewind."""

from sagafold.domain import events as ev
from sagafold.domain.inbox import Consumed, Signal
from sagafold.domain.run import Run, command_id

MOST_BUILDS = 64
"""How many builds that could not take something are remembered."""


def _signal(event: ev.SignalReceived | ev.SignalRefused) -> Signal:
    version, payload = event.originator_version, event.payload.encode()
    return Signal(version, event.name, event.at, payload, event.actor, event.reason)


def received(run: Run, event: ev.SignalReceived) -> None:
    run.inbox.add(_signal(event))
    if event.key and event.actor and any(wait.approval for wait in run.plan.waits_for(event.name)):
        # A decision that names no approval may be repeated once another one is open.
        run.commands.add(command_id(ev.SignalReceived, event.key))


def refused(run: Run, event: ev.SignalRefused) -> None:
    run.inbox.refused.append((_signal(event), event.error))


def consumed(run: Run, event: ev.SignalConsumed) -> None:
    inbox, visit = run.inbox, run.visit(event.visit)
    assert visit
    signal = inbox.take(event.name, event.signal)
    if not getattr(visit.step, "approval", False):
        inbox.consumed.append(Consumed(signal, event.originator_version, visit.id))
    # It takes the place of one that a rewind left behind.
    if replaced := next((each for each in inbox.spent if each.signal.name == event.name), None):
        inbox.spent.remove(replaced)


def passed_over(run: Run, event: ev.SignalsPassedOver) -> None:
    visit = run.visit(event.visit)
    assert visit
    visit.examined = event.originator_version


def unfit(run: Run, event: ev.SignalUnfit) -> None:
    inbox = run.inbox
    earlier = inbox.tried if event.signal in inbox.unfit else ()
    inbox.unfit[event.signal], inbox.tried = event.error, with_build(earlier, event.code)


def with_build(tried: tuple[str, ...], code: str) -> tuple[str, ...]:
    return tried if code in tried else (*tried, code)[-MOST_BUILDS:]


def dismissed(run: Run, event: ev.SignalDismissed) -> None:
    run.inbox.dismiss(event.signal)


def void_decisions(run: Run, *, rewound: bool = False) -> None:
    """A decision is for the approval that was open when it came, and for no later one."""
    if run.format_1 and not rewound:
        return  # There a decision could be given early.
    for name in list(run.inbox.unread):
        approvals = [wait.approval for wait in run.plan.waits_for(name)]
        if any(approvals) and (rewound or all(approvals)):
            void(run, name)


def void(run: Run, name: str) -> None:
    inbox = run.inbox
    inbox.void += [inbox.take(name, each.version) for each in list(inbox.unread.get(name, ()))]


def is_undone(run: Run, taken: Consumed) -> bool:
    """Whether the undo of the wait that took it has run or will, or a person has seen to it."""
    wait = run.ledger.effects.get(taken.visit)
    return bool(wait and wait.terms.undo and wait.fate not in ("standing", "skipped", "resolved"))


def consumed_since(run: Run, version: int) -> list[Consumed]:
    """What a rewind to `version` leaves behind, and what earlier ones left there."""
    found = [each for each in run.inbox.spent if each.version > version]
    for each in reversed(run.inbox.consumed):
        if each.version <= version:
            break
        found.append(each)
    return sorted(found, key=lambda each: each.version)


def give_back(run: Run, visits: set[int]) -> None:
    """These waits lost a race, and so have consumed nothing."""
    inbox = run.inbox
    for taken in [each for each in inbox.consumed if each.visit in visits]:
        inbox.consumed.remove(taken)
        _unread(run, taken.signal)


def _unread(run: Run, signal: Signal) -> None:
    run.inbox.add(signal)
    for visit in run.visits.values():
        if not getattr(visit.step, "approval", False):
            visit.examined = 0


def go_back(run: Run, version: int, kept: set[int], replay: bool) -> None:
    """After the ledger has been told of the rewind. The `kept` visits keep what they took."""
    inbox = run.inbox
    left = [each for each in consumed_since(run, version) if each.visit not in kept]
    inbox.consumed = [c for c in inbox.consumed if c.version <= version or c.visit in kept]
    inbox.spent = [each for each in inbox.spent if each.version <= version]
    for taken in left:
        wait = run.ledger.effects.get(taken.visit)
        if replay and (wait is None or wait.fate == "standing"):
            _unread(run, taken.signal)
            if wait:
                # The signal is unread again, and its next wait must not bring a second undo.
                wait.outcome, wait.result = "absent", None
                run.ledger.review(wait)
        elif not is_undone(run, taken):
            inbox.spent.append(taken)

"""The program of a plain function: whatever its body awaits next."""

from collections.abc import Callable
from difflib import get_close_matches
from typing import Any

import msgspec
from msgspec.structs import replace

from sagafold.domain import events as ev
from sagafold.domain.definition.plan import Child, SignalWait, Task
from sagafold.domain.effects import keys
from sagafold.domain.effects.effect import Effect
from sagafold.domain.errors import (
    CommandRefused,
    InvalidArgument,
    LimitExceeded,
    SnapshotNotFound,
    StateError,
)
from sagafold.domain.fold.sites import first_call
from sagafold.domain.ports import MOST_SKIPPED, Verdict
from sagafold.domain.programs.body import Body, Ending, GivingUp, Wanted
from sagafold.domain.programs.calls import CallProgress, Inheritance, Record, site_of_call
from sagafold.domain.programs.failing import fail_run
from sagafold.domain.programs.paths import following, with_dependants
from sagafold.domain.programs.port import Aim, Target
from sagafold.domain.programs.restarting import restart
from sagafold.domain.run import Run
from sagafold.domain.state import State, changed, growth, pack
from sagafold.domain.steps import task
from sagafold.domain.steps.endings import bounded
from sagafold.domain.steps.port import Request
from sagafold.domain.steps.repeats import stop_for_decision, stop_if_moved
from sagafold.domain.steps.table import KINDS
from sagafold.domain.turn import WorkerTurn
from sagafold.domain.work import Work

_workflow_completed = ev.unchecked(ev.WorkflowCompleted)


def _progress(run: Run) -> CallProgress:
    progress = run.progress
    assert isinstance(progress, CallProgress)
    return progress


def due(run: Run) -> list[Work]:
    """Only the body knows whether it has more to ask, so any change is worth a look at it."""
    if _progress(run).unchecked:
        return [Work(_check, (run.plan.body or "",), kind="closing")]
    if run.pauses or run.unwinding == "running":
        return []
    if run.ended_at and any(effect.left_at for effect in run.under_way()):
        return []  # What a rewind abandoned must end before its step runs again.
    return [_look(run)]


def _look(run: Run) -> Work:
    return Work(_go_on, (run.plan.body or "",), run.origin.not_before, forward=True, watches=True)


def confirm(turn: WorkerTurn) -> None:
    _caught_up(turn)


def finish(turn: WorkerTurn) -> bool:
    body = None if turn.run.visits else _caught_up(turn)
    if not (body and body.ending and body.ending.error is None):
        return False
    version = turn.run.version
    _go_on(turn)
    return turn.run.version != version


def _caught_up(turn: WorkerTurn) -> Body | None:
    """The body, if the run could go on with it here and now."""
    run, look = turn.run, _look(turn.run)
    if due(run) != [look] or not turn.worker.can(run, replace(look, forward=False)):
        return None
    body = turn.worker.body(run)
    body.catch_up(run, turn.now)
    return body


def _check(turn: WorkerTurn) -> None:
    turn.worker.body(turn.run).catch_up(turn.run, turn.now)
    turn.emit(ev.WorkflowChecked())


def _go_on(turn: WorkerTurn) -> None:
    run, body = turn.run, turn.worker.body(turn.run)
    body.catch_up(run, turn.now)
    if run.stall and run.stall.cause in ("code", "handler") and not run.executions:
        turn.emit(ev.WorkflowChecked())
    try:
        if body.drawn or body.published:
            _record_values(turn, body)
        if body.ending:
            _end(turn, body.ending)
            return
        version = run.version
        _start_wanted(turn, body)
        if run.ended_at:  # It may have been retried, and so have more to start.
            turn.exhausted = None
            if run.version == version:
                _start_retried(turn, body)
    except StateError as error:
        fail_run(turn, bounded(error))


def _start_wanted(turn: WorkerTurn, body: Body) -> None:
    """A call that waits for its limit, or for another worker, does not hold up those beside it."""
    run, skipped, full = turn.run, 0, set[str]()
    progress = _progress(run)
    calls, ended = progress.calls, len(progress.ended)
    for wanted in body.wanted.values():
        if wanted.slot in calls:
            continue  # It started ahead of one that waits, and is listed until that one has.
        if isinstance(wanted, GivingUp):
            return _give_up(turn, wanted)
        if wanted.declaration in full or not body.has_turn(wanted.slot):
            continue
        version, verdict = run.version, _start(turn, wanted)
        if verdict == "skip_handler":
            full.add(wanted.declaration)
        elif verdict == "skip" and skipped < MOST_SKIPPED:
            skipped += 1
        elif run.version == version or run.stall:
            return
    if not (skipped or full) and len(progress.ended) == ended:
        turn.exhausted = _look(run), run.version


def _start_retried(turn: WorkerTurn, body: Body) -> None:
    run, version = turn.run, turn.run.version
    for visit in [visit for visit in run.visits.values() if visit.again]:
        if not (isinstance(visit.step, Task) and body.has_turn(visit.site.slot)):
            continue
        for work in task.retries(run, visit.step, visit):
            if turn.worker.can(run, work):
                work.do(turn, visit)
            else:
                turn.put_off.append(work)
        if run.version != version:
            return


def _record_values(turn: WorkerTurn, body: Body) -> None:
    run, history = turn.run, turn.run.history
    for slot, value in body.drawn.items():
        turn.emit(ev.ValueDrawn(call=slot, value=value.decode()))
    if changes := changed(history.state, body.published):
        run.limits.check_size(history.size + growth(history.state, changes))
        turn.emit(ev.StatePublished(changes=history.pack_changes(changes)))


def _start(turn: WorkerTurn, wanted: Wanted) -> Verdict | None:
    run, step = turn.run, wanted.step
    if len(_progress(run).calls) >= run.limits.max_transitions:
        raise LimitExceeded(
            f"the run reached the limit max_transitions={run.limits.max_transitions:,}"
        )
    kind = KINDS[type(step)]
    needs, call = (run.plan.body or "", *kind.handlers(step)), first_call(step)
    # A wait or a child begins on a worker of any queue, so that it can race a step of that queue.
    work = Work(_go_on, needs, forward=True, watches=call is None, call=call)
    if not turn.worker.can(run, work):
        turn.put_off.append(work)
        return "skip_handler"
    if turn.is_full and isinstance(step, Child):
        turn.put_off.append(work)
        return None
    if run.ledger.former:
        wanted = _as_before(turn, wanted)
    index = run.plan.places.get(wanted.declaration)
    fields: dict[str, Any] = {
        "call": wanted.slot,
        "input": run.history.pack_arguments(wanted.input),
        "defaults": wanted.defaults,
    }
    if index is None:
        index, fields["declares"] = len(run.plan.steps), wanted.declaration
    site = site_of_call(step, index, wanted.slot, wanted.text, wanted.defaults)
    if run.ledger.former and (
        stop_for_decision(turn, site, lambda: [site.label])
        or stop_if_moved(turn, site, _progress(run).calls)
    ):
        return None
    return kind.start(turn, step, Request(site, wanted.input, fields))


def _as_before(turn: WorkerTurn, wanted: Wanted) -> Wanted:
    """A key goes by the stored arguments, and equal ones need not be stored alike: a set has
    another order in another process, and a model may have gained a field."""
    run, defaults = turn.run, wanted.defaults
    site = site_of_call(wanted.step, -1, wanted.slot, wanted.text, defaults)
    earlier = run.ledger.last_keyed(site)
    if not (earlier and earlier.site.label != site.label and earlier.keeps_key()):
        return wanted
    stored = run.history.state_at(earlier.base)
    given = {name: stored[name] for name in stored if name in wanted.input and name not in defaults}
    is_whole = keys.digest(pack(given).encode()) == earlier.site.label
    if not (is_whole and turn.worker.body(run).gives(wanted.slot, given)):
        return wanted
    state = given | {name: wanted.input[name] for name in defaults}
    return replace(wanted, input=state, text=pack(state))


def _give_up(turn: WorkerTurn, block: GivingUp) -> None:
    """Never past a pivot: what had started by the time that one ended is left as it is."""
    run, calls = turn.run, _progress(turn.run).calls
    started = [calls[slot] for slot in block.calls if slot in calls]
    visits = {call.order for call in started}
    pivots = (run.ledger[number] for number in run.ledger.pivots)
    passed = max((pivot.order for pivot in pivots if pivot.visit in visits), default=0)
    slots = tuple(call.slot for call in started if call.order > passed and not call.undone_by)
    turn.emit(ev.CallsAbandoned(block=block.slot, calls=slots, lost=block.lost))


def _end(turn: WorkerTurn, ending: Ending) -> None:
    if ending.restart is not None:
        restart(turn, ending.restart, Work(_go_on, (turn.run.plan.body or "",), forward=True))
        return
    if ending.error is None:
        turn.run.limits.check_size(len(ending.result), "the result")
        turn.emit(_workflow_completed(result=ending.result.decode()))
        return
    progress, steps = _progress(turn.run), turn.run.plan.steps
    causes = [progress.calls[slot] for slot in ending.causes if progress.calls[slot].order > 0]
    # A wait begins afresh, and so does a block that was undone.
    afresh = [
        call
        for call in causes
        if call.kind == "block" or not call.effect or steps[call.step].is_wait
    ]
    redo = with_dependants(
        progress, [*(call.slot for call in afresh), *following(progress, causes)]
    )
    failed = tuple(call.slot for call in causes if call.slot not in redo)
    again = _in_order(progress, redo)
    fail_run(turn, bounded(ending.error), ending.classes, failed=failed, redo=again)


def _in_order(progress: CallProgress, slots: set[str]) -> tuple[str, ...]:
    return tuple(sorted(slots, key=lambda slot: progress.calls[slot].order))


def waits_for(run: Run, signal: str) -> list[SignalWait] | None:
    """The body could wait for any signal, but a decision is only for an approval that is open."""
    return [wait for wait in run.plan.waits_for(signal) if wait.approval] or None


def open_approvals(run: Run) -> list[SignalWait]:
    steps = (visit.step for visit in (() if run.outcome else run.visits.values()))
    return [step for step in steps if isinstance(step, SignalWait) and step.approval]


def asked_at(run: Run, approval: str) -> int:
    """Its other calls go on meanwhile, so only the wait's own visit stays the same."""
    return max(v.id for v in run.visits.values() if approval in getattr(v.step, "signals", ()))


def whereabouts(run: Run) -> str:
    return "does not wait for it now, or no worker has taken its body that far"


def find_mark(run: Run, step: int | str) -> int:
    call = _call_named(run, step)
    if call.result is None:
        raise SnapshotNotFound(
            f"{call.slot} has not completed in workflow {run.id}; "
            f"to go back to just before it, use before={call.slot!r} (--before)"
        )
    return call.mark


def _call_named(run: Run, name: object) -> Record:
    if not isinstance(name, str):
        raise InvalidArgument(f"a function's step goes by its name, as 'charge#2', not {name!r}")
    calls = _progress(run).calls
    call = calls.get(name) or calls.get(name.removesuffix("#1"))
    if call is None or call.kind != "step" or call.order < 1:
        known = [slot for slot, each in calls.items() if each.kind == "step" and each.order > 0]
        near = get_close_matches(name, known[-1000:], 5, 0.4) or known[-5:]
        raise SnapshotNotFound(
            f"workflow {run.id} has no call {name!r:.200} on its current path; "
            + (f"it has {', '.join(near)}" if near else 'only "start" is a target')
        )
    return call


def target_for(run: Run, aim: Aim) -> Target:
    progress, mark = _progress(run), aim.mark
    if mark is not None and run.history.marks[mark].version == run.history.marks[0].version:
        return Target(mark, upgrade=aim.upgrade)
    if mark is None:
        call = _call_named(run, aim.before)
        mark, dropped = call.before, with_dependants(progress, [call.slot])
    else:
        latest_first = reversed(progress.calls.values())
        found = (each for each in latest_first if each.mark == mark and each.order > 0)
        if (completed := next(found, None)) is None:
            raise SnapshotNotFound(f"that position is not a call's completion in workflow {run.id}")
        call, dropped = completed, with_dependants(progress, following(progress, [completed]))
    if call.undone_by and (aim.before is None or _first_of_block(progress, call) is not call):
        first = _first_of_block(progress, call).slot
        raise CommandRefused(
            f"{call.slot} is in a block that has been undone; a target that works is "
            f"before={first!r} (--before)"
        )
    calls = _in_order(
        progress, with_dependants(progress, dropped | _unusable(run, call, aim.forks))
    )
    return Target(mark, {}, aim.upgrade, calls, "" if aim.before else call.slot)


def target_before(run: Run, effect: Effect) -> str:
    return f"before={effect.site.slot!r} (--before)"


def _first_of_block(progress: CallProgress, call: Record) -> Record:
    """The first step of the outermost undone block that `call` is in."""
    calls = progress.calls
    while calls[call.undone_by].undone_by:
        call = calls[call.undone_by]
    block = call.undone_by
    inside = {block}
    for each in reversed(calls.values()):
        if each.undone_by in inside:
            inside.add(each.slot)
    return next(each for each in calls.values() if each.slot in inside and each.kind == "step")


def _unusable(run: Run, target: Record, forks: bool) -> set[str]:
    """The siblings that cannot be kept: the run failed on them, undid them, or stopped them."""
    progress, version = _progress(run), target.order
    unusable = {*progress.failed, *progress.redo}
    unusable |= {v.site.slot for v in run.visits.values() if v.halted or forks}
    for effect in run.ledger.since(version) if run.unwound else ():
        if (
            not effect.left_at
            and effect.site.slot != target.slot
            and progress.keeps(effect.site.slot, effect.visit, ())
        ):
            unusable.add(effect.site.slot)
    return unusable - {target.slot}


def check_target(run: Run, target: Target) -> None:
    if target.patch and target.calls is not None:
        raise InvalidArgument('patch= replaces the arguments at "start"; for a step, use result=')
    if target.result is not None and not target.call:
        raise InvalidArgument(
            'result= replaces the result of a step that has completed; at "start", use patch=, '
            "and for a step in doubt, resolve"
        )
    if target.upgrade and not target.upgrade.body:
        raise CommandRefused(f"cannot upgrade workflow {run.id}: it is no longer a function")


def fork_fields(run: Run, target: Target) -> tuple[State, dict[str, Any]]:
    progress = _progress(run)
    dropped = None if target.calls is None else set(target.calls)
    kept = [
        call
        for call in progress.calls.values()
        if call.order < 1 or (dropped is not None and call.slot not in dropped)
    ]
    calls = [
        replace(call, order=place - len(kept), base=0, before=0, mark=0, effect=0)
        for place, call in enumerate(kept)
    ]
    for call in calls:
        if call.kind == "step":
            call.input = run.history.expand_packed(call.input)
            call.result = call.result and run.history.expand_packed(call.result)
        if call.slot == target.call and target.result is not None:
            call.result = target.result
    slots = {call.slot for call in calls}
    ended = [slot for slot in progress.ended if slot in slots]
    inherited = msgspec.json.encode(Inheritance(list(run.plan.steps), calls, ended)).decode()
    state = run.history.state_at(target.mark) if dropped is None else run.history.input
    return state, {"calls": inherited}


def steps_from(run: Run, target: Target) -> list[str]:
    """Those that were recorded. What the body will ask for after them is unknown."""
    calls = _progress(run).calls
    dropped = calls.values() if target.calls is None else map(calls.__getitem__, target.calls)
    return [call.slot for call in dropped if call.kind == "step" and call.order > 0]


def recurrence(run: Run, target: Target) -> Callable[[Effect], bool]:
    """A call that comes again with other arguments stops the run for a decision."""
    return lambda effect: True

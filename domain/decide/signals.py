"""Sending signals, and ending a wait with them."""

from bisect import bisect_left
from operator import attrgetter

from sagafold.domain import events as ev
from sagafold.domain import values
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.domain.decide.endings import complete_step, vet
from sagafold.domain.decide.ports import Code, Crew, Scene, Signature
from sagafold.domain.definition.plan import StepPlan
from sagafold.domain.errors import CommandRefused, InvalidArgument, StateError, storable
from sagafold.domain.fold.run import Run, Signal
from sagafold.domain.moments import to_datetime
from sagafold.domain.state import State, encode_state


def send(saga: WorkflowAggregate, scene: Scene, by: Signature, name: str, payload: bytes) -> None:
    run = saga.run
    if run.outcome in ("completed", "cancelled"):
        raise CommandRefused(f"workflow {run.id} is {run.outcome}, and takes no more signals")
    run.limits.check_size(len(payload), "the payload")
    waits = waits_for(run, name)
    value = values.decode(payload) if waits else None
    if waits and all(step.approval for step in waits):
        if not _is_decision(value) or not by.get("actor"):
            raise InvalidArgument(
                f'{name!r} is an approval: it needs an actor and the payload {{"approved": true}} '
                'or {"approved": false}'
            )
    elif waits and not any(step.result_key for step in waits) and value is not None:
        _to_merge(run, name, value)
    saga.emit(ev.SignalReceived(name=name, payload=payload.decode(), **by), scene.now)


def waits_for(run: Run, name: str) -> list[StepPlan]:
    return [step for step in run.plan.steps if name in step.signals]


def is_read_next(run: Run, name: str) -> bool:
    """Whether a signal sent now can only be for the wait that the run is at."""
    if run.outcome or not run.visit or run.step.match or waits_for(run, name) != [run.step]:
        return False
    return not run.has_signals_to_examine()


def approval_named(run: Run, name: str | None) -> str:
    """The signal that a decision is for. It may go unnamed where there is only one."""
    names = list(dict.fromkeys(step.signals[0] for step in run.plan.steps if step.approval))
    if name is None and len(names) == 1:
        return names[0]
    if name in names:
        return name
    if not names:
        raise CommandRefused(f"workflow {run.id} has no wait_for_approval; send it a signal")
    raise InvalidArgument(f"name one of the workflow's approvals: {', '.join(names)}")


def _is_decision(value: object) -> bool:
    return isinstance(value, dict) and isinstance(value.get("approved"), bool)


def read(saga: WorkflowAggregate, scene: Scene, crew: Crew) -> None:
    run, step, visit = saga.run, saga.run.step, saga.run.visit
    assert visit
    errors: list[str] = []
    found = _fits(run, crew, visit.examined, errors)
    if found and visit.need > 1 and visit.examined:
        found = _fits(run, crew, 0, [])  # A new fit may complete a set with older ones.
    if len(found) < visit.need:
        error = storable(errors[-1])[:4000] if errors else None
        saga.emit(ev.SignalsPassedOver(step=run.position, error=error), scene.now)
        return
    earliest = sorted(signal.version for signal in found.values())[: visit.need]
    taken = {name: signal for name, signal in found.items() if signal.version in earliest}
    # Consumed before they are vetted, so that a retry waits for new ones.
    for name, signal in taken.items():
        event = ev.SignalConsumed(step=run.position, name=name, signal=signal.version)
        saga.emit(event, scene.now)
    if step.approval:
        _decide_approval(saga, scene, crew, *taken.values())
    else:
        payloads = {name: signal.payload for name, signal in taken.items()}
        complete_step(saga, scene.now, _changes(run, crew.code, payloads))


def _fits(run: Run, crew: Crew, since: int, errors: list[str]) -> dict[str, Signal]:
    """For each name, the first signal after the version `since` that the wait accepts."""
    found = {}
    for name in run.step.signals:
        waiting = run.signals.get(name, [])
        fresh = waiting[bisect_left(waiting, since, key=attrgetter("version")) :]
        if signal := _first_fit(run, crew.code, name, fresh, errors):
            found[name] = signal
    return found


def _first_fit(
    run: Run, code: Code, name: str, signals: list[Signal], errors: list[str]
) -> Signal | None:
    step, visit = run.step, run.visit
    assert visit
    for signal in signals:
        if visit.until is not None and signal.at > visit.until:
            return None
        if step.approval and not (signal.actor and _is_decision(values.decode(signal.payload))):
            continue
        try:
            checked = step.match or step.payload_model
            if not checked or code.matches(run, step, signal.payload):
                require_fit(run, code, name, signal.payload)
                return signal
        except StateError as error:
            errors.append(str(error))
    return None


def require_fit(run: Run, code: Code, name: str, payload: bytes) -> None:
    """A payload that the state cannot take is its sender's mistake, and must not fail the run.
    One of several that are all needed can only be judged with the others."""
    if run.visit and run.visit.need == 1 and not run.step.approval:
        _changes(run, code, {name: payload})


def _changes(run: Run, code: Code, payloads: dict[str, bytes]) -> State:
    return vet(run, code, _update(run, code, payloads))


def _update(run: Run, code: Code, texts: dict[str, bytes]) -> State:
    step = run.step
    if model := step.payload_model:  # A sender without the model sent raw values.
        texts = {name: code.conform_payload(run, model, text) for name, text in texts.items()}
    if step.result_key and not step.several:
        return {step.result_key: next(iter(texts.values()))}
    payloads = {name: values.decode(text) for name, text in texts.items()}
    if step.result_key:
        return {step.result_key: values.encode(payloads, max_depth=run.limits.max_depth + 1)}
    update: State = {}
    for name, payload in payloads.items():
        if payload is not None:
            update |= _to_merge(run, name, payload)
    return update


def _to_merge(run: Run, name: str, payload: object) -> State:
    return encode_state(
        payload, f"the payload of {name!r}, which merges into the state,", run.limits
    )


def _decide_approval(saga: WorkflowAggregate, scene: Scene, crew: Crew, signal: Signal) -> None:
    run, step = saga.run, saga.run.step
    who = {"by": signal.actor, "reason": signal.reason, "at": to_datetime(signal.at)}
    decision = values.decode(signal.payload) | who
    jump = None
    if not decision["approved"]:
        if step.on_reject is None:
            why = f": {signal.reason}" if signal.reason else ""
            raise StateError(f"{step.name!r} was rejected by {signal.actor}{why}")
        jump = run.plan.jump_to(step.on_reject)
    update = {step.result_key or step.name: values.encode(decision)}
    complete_step(saga, scene.now, vet(run, crew.code, update), jump)

"""Holds each plan of a rewind to what then happened."""

from dataclasses import dataclass
from math import inf

from tests.simulation.judge import GOING_AGAIN
from tests.simulation.shapes import WAITS, name_in

_OVERTAKING = ("retry", "rewind", "cancel", "skip", "resolve", "restore")


@dataclass
class Promise:
    """What a plan said, by the names of steps. A bulk plan does not list the steps to run."""

    undone: set
    repeated: set
    to_run: set | None = None
    keys: frozenset = frozenset()
    """Of the effects that are known to have happened, and are to be undone."""
    doubts: frozenset = frozenset()
    """Of those that it listed as unknown. One whose result then comes late is undone too."""

    @classmethod
    def of_plan(cls, plan):
        undone, repeated = (_names(e.step for e in each) for each in (plan.undone, plan.repeated))
        # A doubt may yet turn out to have happened.
        repeated |= _names(e.step for e in plan.left_standing if e.outcome == "unknown")
        keys = frozenset(e.key for e in plan.undone if e.outcome == "happened" and not e.pending)
        to_run = None if plan.later_steps_unknown else set(plan.steps_to_rerun)
        doubts = frozenset(e.key for e in plan.left_standing if e.outcome == "unknown")
        return cls(undone, repeated, to_run, keys, doubts)

    @classmethod
    def of_batch(cls, report):
        return cls(_names(report.undos), _names([*report.repeated, *report.left_standing]))


def _names(calls):
    return set(map(name_in, calls))


def _undoes_by_itself(node):
    """Before any step is called, a quorum can be won, and a wait can fail its block. So can the
    end of a delay, if a helper beside it has already failed."""
    inside = list(node.walk()) if node.kind == "block" else []
    beside = [part for each in inside if each.kind == "helpers" for part in each.walk()]
    waits = any(each.kind in WAITS for each in inside) or any(p.kind == "delay" for p in beside)
    return bool(node.quorum or waits)


def broken_plans(judge):
    for command in judge.accepted:
        if command.plan:
            yield from (("plan", detail) for detail in _surprises(judge, command))


def _surprises(judge, command):
    """A plan speaks for the time until the next command, or the next round."""
    world, promise, run = judge.world, command.plan, command.run
    end = min((c.at for c in judge.given(_OVERTAKING, run, command.at)), default=inf)
    within = [effect for effect in world.effects if run in world.ancestry(effect.run)]
    before = [e for e in within if e.landed < command.at < e.gone and not (e.lost or e.straggler)]
    calls = [c for c in world.calls if command.at < c.began < end and run in world.ancestry(c.run)]
    calls = [call for call in calls if world.began[call.key] > command.at]
    calls = [call for call in calls if call.rounds.get(run, 1) <= command.round]
    for call in calls:
        if promise.to_run is not None and not call.step.names & promise.to_run:
            yield f"{call.step} ran, and the plan had only {sorted(promise.to_run)}"
    for old in before:
        again = [e for e in within if (e.step, e.place) == (old.step, old.place)]
        repeated = any(command.at < e.call.began < end and e.landed < old.gone for e in again)
        # A caller accepts the repeat of an execution, whichever of its attempts then lands.
        since = judge.given(GOING_AGAIN, run, world.began[old.key])
        earlier = [c for c in since if c.at < command.at]
        named = old.step.names & promise.repeated or any(
            c.accepts_repeat_of(old.step) for c in earlier
        )
        # The undo of a step that is running depends on a result that may never come.
        unsure = not old.call.heard or command.accepts_repeat_of(old.step)
        named = named or (
            old.step.names & promise.undone and unsure and old.key not in promise.keys
        )
        if repeated and old.step.is_effectful and not named:
            yield f"{old} stood and ran again, and the plan did not say so"
    if command.options.get("before") and promise.to_run is None:
        # Going back to one part of a function's group leaves the children beside it running.
        beside = {call.run for call in world.calls if world.began[call.key] < command.at} - {run}
        calls = [call for call in calls if call.run not in beside]
    if not calls:
        return
    went_on = min(call.began for call in calls)
    for old in before:
        named = any(map(_undoes_by_itself, old.step.lineage)) or old.step.names & promise.undone
        if (
            old.undone > command.at
            and old.gone < went_on
            and not (named or old.key in promise.doubts)
        ):
            yield f"{old} was undone, and the plan did not say so"
        if old.key in promise.keys and old.gone > went_on and old.step.undo:
            yield f"the run went on with {old} standing, which the plan was to undo"

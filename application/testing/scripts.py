"""Scripted signals: what the outside world answers when a run waits."""

from collections.abc import Mapping
from typing import Any

from sagafold.domain.definition.plan import Plan
from sagafold.domain.errors import InvalidArgument
from sagafold.domain.fold.run import Run
from sagafold.domain.state import decode_state
from sagafold.testing.replacing import plans_in


class InTurn:
    """A signal's payloads for the first pass through its wait, the second, and so on.

    The last one serves for any later pass.
    """

    def __init__(self, first: Any, *later: Any) -> None:
        self.payloads = (first, *later)


def payload_for(script: Any, run: Run, signal: str) -> Any:
    """`script` is a payload, a function of the state, or an `InTurn` of those."""
    if isinstance(script, InTurn):
        steps = [run.plan.steps[mark.step] for _, mark in run.history.path() if mark.step >= 0]
        passes = sum(signal in step.signals for step in steps)
        script = script.payloads[min(passes, len(script.payloads) - 1)]
    return script(decode_state(run.history.state)) if callable(script) else script


def scripts_for(plan: Plan, signals: Mapping[str, Any] | None) -> dict[str, Any]:
    """The user's scripts, checked. An approval that has none is granted."""
    signals = signals or {}
    if not isinstance(signals, Mapping):
        raise InvalidArgument(f"signals maps names to payloads; got {signals!r:.80}")
    waits = {name: step for each in plans_in(plan) for step in each.steps for name in step.signals}
    for name in signals:
        if name not in waits:
            known = ", ".join(waits) or "none"
            raise InvalidArgument(f"nothing waits for the signal {name!r:.80}; awaited: {known}")
    return {name: {"approved": True} for name, step in waits.items() if step.approval} | {**signals}

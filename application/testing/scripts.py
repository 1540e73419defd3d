"""Scripted signals: what the outside world answers when a run waits."""

from typing import Any

from sagafold.domain.fold.run import Run
from sagafold.domain.state import decode_state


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

from functools import partial

import pytest

from sagafold import CommandRefused, DecisionRequired
from sagafold import events as ev
from sagafold.domain.decide import commands
from sagafold.domain.decide.rewind import Rewind, rewind_to
from tests.domain.given import BLOCKED, CHARGING, COMPLETED, FAILED, RESERVED, UNDOING, Given

BY = {"actor": "on-call"}
DONE = ev.UnwindingFinished()
PAUSED = [*RESERVED, ev.WorkflowPaused()]
KEY = Given().run.key(2)


def rewind(mark, compensate=None):
    return partial(rewind_to, rewind=Rewind(mark, compensate))


DECISIONS = {
    "cancel with nothing to undo": ([], commands.cancel, [ev.WorkflowCancelled(**BY), DONE]),
    "cancel leaves undos to a worker": (RESERVED, commands.cancel, [ev.WorkflowCancelled(**BY)]),
    "cancel awaits a running step": (CHARGING, commands.cancel, [ev.WorkflowCancelled(**BY)]),
    "cancel again": (UNDOING, commands.cancel, []),
    "cancel by force": (
        COMPLETED,
        partial(commands.cancel, force=True),
        [ev.WorkflowCancelled(force=True, **BY)],
    ),
    "retry": (FAILED, commands.retry, [ev.WorkflowRetried(**BY)]),
    "pause": (RESERVED, commands.pause, [ev.WorkflowPaused(**BY)]),
    "pause again": (PAUSED, commands.pause, []),
    "resume": (PAUSED, commands.resume, [ev.WorkflowResumed(**BY)]),
    "resume what is not paused": (RESERVED, commands.resume, []),
    "retry an undo": (BLOCKED, commands.retry_compensation, [ev.CompensationRetried(**BY)]),
    "skip the last undo": (
        BLOCKED,
        commands.skip_compensation,
        [ev.CompensationSkipped(entry=0, **BY), DONE],
    ),
    "resolve a blocked undo": (
        BLOCKED,
        partial(commands.resolve, key=KEY),
        [ev.EffectResolved(entry=0, **BY), DONE],
    ),
    "rewind over no effect": (FAILED, rewind(1), [ev.WorkflowRewound(step=0, mark=1, **BY)]),
    "rewind and undo": (
        COMPLETED,
        rewind(0, compensate=True),
        [ev.WorkflowRewound(step=-1, mark=0, compensate=True, **BY)],
    ),
    "rewind to the end": (
        COMPLETED,
        rewind(2),
        [ev.WorkflowRewound(step=1, mark=2, **BY), ev.WorkflowCompleted()],
    ),
}


@pytest.mark.parametrize(("history", "command", "then"), DECISIONS.values(), ids=DECISIONS)
def test_a_command_decides(history, command, then):
    assert Given(history).when(command, BY) == then


REFUSALS = {
    "cancel what completed": (COMPLETED, commands.cancel),
    "retry what runs": (CHARGING, commands.retry),
    "retry what was cancelled": (UNDOING, commands.retry),
    "pause what completed": (COMPLETED, commands.pause),
    "retry an undo that runs": (UNDOING, commands.retry_compensation),
    "skip with no unwinding": (FAILED, commands.skip_compensation),
    "skip a wanted step": (CHARGING, commands.skip_compensation),
    "resolve what stands": (COMPLETED, partial(commands.resolve, key=KEY)),
    "resolve what is being undone": (UNDOING, partial(commands.resolve, key=KEY)),
    "rewind while blocked": (BLOCKED, rewind(0, compensate=False)),
    "rewind onto an undone effect": (
        [*UNDOING, ev.Compensated(step=0, execution=8, entry=0), DONE],
        rewind(1),
    ),
}


@pytest.mark.parametrize(("history", "command"), REFUSALS.values(), ids=REFUSALS)
def test_a_command_is_refused(history, command):
    with pytest.raises(CommandRefused):
        Given(history).when(command, BY)


@pytest.mark.parametrize("history", [CHARGING, COMPLETED], ids=["running", "completed"])
def test_a_rewind_over_an_effect_needs_a_decision(history):
    with pytest.raises(DecisionRequired, match="charge"):
        Given(history).when(rewind(1), BY)

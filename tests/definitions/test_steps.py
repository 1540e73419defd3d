"""The forms of handler, and mistakes in a definition."""

import pytest

from sagafold import DefinitionError, SagafoldError, Workflow, context
from tests.support.runs import after_work, worked_on


def function(state):
    return {"step": context().step}


async def coroutine(state):
    return function(state)


class Plain:
    def handle(self, state):
        return function(state)


class Awaited:
    async def handle(self, state):
        return function(state)


@pytest.mark.parametrize(
    ("handler", "name"),
    [
        (function, "function"),
        (coroutine, "coroutine"),
        (Plain, "Plain"),
        (Plain(), "Plain"),
        (Awaited, "Awaited"),
        (lambda state: function(state), "step_0"),
    ],
)
def test_every_form_of_handler_serves_as_a_step_and_an_undo(memory, handler, name):
    run = worked_on(memory, Workflow("w").then(handler).compensate_with(handler))
    assert memory.result(run) == {"step": name}
    memory.cancel_workflow(run, force=True)
    assert after_work(memory, run).compensation == "done"


def test_context_names_its_run_and_exists_only_in_a_handler(memory):
    run = worked_on(memory, Workflow("w").then(lambda _: {"id": context().workflow_id}))
    assert memory.result(run) == {"id": run}
    with pytest.raises(SagafoldError, match="only inside"):
        context()


def test_building_on_a_definition_leaves_it_as_it_was(memory, calls):
    base = Workflow("w").then(calls.handler("a"))
    base.compensate_with(calls.undo("a")).then(calls.handler("b"))
    status = memory.workflow_status(worked_on(memory, base))
    assert (status.total_steps, status.pending_compensations) == (1, [])


def test_a_steps_attempts_override_the_workflows(memory, calls):
    for name, attempts in (("default", None), ("own", 2)):
        step = calls.failing(name, OSError)
        worked_on(
            memory, Workflow(name).then(step, max_attempts=attempts, backoff=0).max_attempts(5)
        )
    assert calls.order == ["default"] * 5 + ["own"] * 2


@pytest.mark.parametrize(
    ("mistake", "advice"),
    [
        (lambda w: w.compensate_with(function), "add a step first"),
        (lambda w: w.then(function).compensate_with(Plain).compensate_with(Plain), "combine"),
        (lambda w: w.then(function).then(coroutine, name="function"), "its own name="),
        (lambda w: w.then(lambda: None), r"called with \(state\)"),
        (lambda w: w.for_each("items", function), r"called with \(state, item\)"),
        (lambda w: w.then("function"), "must be a function"),
    ],
)
def test_a_mistake_in_a_definition_says_how_to_fix_it(memory, mistake, advice):
    with pytest.raises(DefinitionError, match=advice):
        memory.register(mistake(Workflow("w")))

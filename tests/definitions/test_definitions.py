import functools
from datetime import timedelta
from unittest.mock import AsyncMock, Mock
from uuid import uuid4

import pytest
from pydantic import BaseModel

from sagafold import END, DefinitionError, RetryPolicy, Step, Workflow


@pytest.fixture
def engine(open_engine):
    return open_engine()


class Order(BaseModel):
    n: int = 0


class Closed(Order, extra="forbid"):
    pass


def step(state):
    return {"ran": True}


def each(state, item):
    pass


async def coroutine(state):
    return {"ran": True}


def generator(state):
    yield


class Plain:
    def handle(self, state):
        return {"ran": True}


class Awaited:
    async def handle(self, state):
        return {"ran": True}


class Static:
    handle = staticmethod(step)


class Called:
    async def __call__(self, state):
        return {"ran": True}


class NeedsClient(Plain):
    def __init__(self, client):
        pass


w = Workflow("w")
one = w.then(step)
child = Workflow("child").then(step)
loop = Workflow("inner").repeat_until(step, bool, max_passes=1)

MISTAKES = [
    (lambda: Workflow(""), "1 to 200 printable characters"),
    (lambda: Workflow("w", state=dict), "state= takes a pydantic model class"),
    (lambda: w.then(step, name="start"), "another name="),
    (lambda: w.then(step, name=END), "stands for the end"),
    (lambda: w.then(step, name="a\nb"), "printable"),
    (lambda: w.then("step"), "must be a function, or an object or class with a `handle` method"),
    (lambda: w.then(Order), "class with a `handle` method"),
    (lambda: w.then(coroutine({})), "pass the function coroutine itself"),
    (lambda: w.then(each), "called with (state); change the parameters of each"),
    (lambda: w.then(lambda: None), "change the parameters of the lambda"),
    (lambda: w.then(generator), "use `return`"),
    (lambda: w.then(NeedsClient), "pass an instance"),
    (lambda: w.then(child), "use run_workflow"),
    (lambda: w.then(Step(step)), "give then the handler itself"),
    (lambda: w.then(step, retries=3), "retries=; it takes backoff, limit, lookup, max_attempts"),
    (lambda: w.then(step, compensate_with=step), "write .then(...).compensate_with(...)"),
    (lambda: w.then(step, max_attempts=0), "at least 1"),
    (lambda: w.then(step, timeout=0), "leave it out for no timeout"),
    (lambda: w.then(step, backoff="5s"), "a number of seconds or a timedelta"),
    (lambda: w.then(step, retry=3), "must be a RetryPolicy"),
    (lambda: w.then(step, pivot="no"), "pivot must be True or False"),
    (lambda: w.then(step, when="vip"), "when is called with (state), so it must be a function"),
    (lambda: w.then(step, when=coroutine), "must be a plain, quick function"),
    (lambda: one.then(coroutine, name="step"), "give one of the steps its own name="),
    (lambda: one.then(step, retry=RetryPolicy(retry_on=OSError)), "choices of exceptions"),
    (lambda: w.compensate_with(step), "add a step first"),
    (lambda: one.compensate_with(step).compensate_with(step), "combine the two in one handler"),
    (lambda: one.compensate_with(None), "must be a function"),
    (lambda: one.compensate_with(step, timeout=1), "compensate_with does not take timeout="),
    (lambda: one.compensate_on_rewind(None), "must be True or False"),
    (lambda: one.compensate_on_failure(step), "must be True or False"),
    (lambda: one.on_cancel(step).on_cancel(step), "combine the two handlers"),
    (lambda: one.on_cancel(step, name="x"), "on_cancel does not take name="),
    (lambda: w.parallel([]), "a list with at least one entry"),
    (lambda: w.parallel(step), "a list with at least one entry"),
    (lambda: w.parallel([step], timeout=1), "Step(handler, timeout=...)"),
    (lambda: w.parallel([Step(step, if_uncertain=True)]), "give the undo too"),
    (lambda: w.for_each([1, 2], each), "items_key must be a key of the state"),
    (lambda: w.for_each("items", step), "called with (state, item)"),
    (lambda: w.for_each("items", each, "_next_step"), "result_key must be a key of the state"),
    (lambda: w.for_each("items", each, compensate_item=each), "called with (state, item, result)"),
    (lambda: w.for_each("items", each, if_uncertain=True), "give the undo too"),
    (lambda: w.for_each("items", each, concurrency=0), "at least 1"),
    (lambda: w.for_each("items", each, mode="any"), "'all', 'first_success' or 'quorum'"),
    (lambda: w.for_each("items", each, mode="quorum"), "give both or neither"),
    (lambda: w.for_each("items", each, quorum=2), "give both or neither"),
    (lambda: w.for_each("items", each, mode="quorum", quorum=0), "at least 1"),
    (lambda: w.for_each("i", each, mode="quorum", quorum=3).budget(max_items=2), "lower the one"),
    (lambda: w.for_each("items", each, reducer=sum), "give it result_key="),
    (lambda: w.for_each("items", each, "out", reducer=each), "called with (results)"),
    (lambda: w.for_each("items", each, item_key="x"), "item_key is for a child workflow"),
    (lambda: w.for_each("items", child, timeout=1), "on the steps of the child 'child'"),
    (lambda: Workflow("w", Closed).for_each("n", each, "out"), "'out'; add that field to Closed"),
    (lambda: Workflow("w", Closed).wait_for_approval(), "'approval'; add that field to Closed"),
    (lambda: w.run_workflow(step), "a handler goes in then"),
    (lambda: w.start_workflow(child, item_key="x"), "needs items_key="),
    (lambda: w.repeat_until(step, bool), "give it max_passes="),
    (lambda: w.repeat_while(step, bool, max_passes=float("inf")), "a whole number"),
    (lambda: w.repeat_while(step, True, max_passes=1), "must be a function"),
    (lambda: w.repeat_while(Workflow("body"), bool, max_passes=1), "add at least one"),
    (lambda: w.repeat_while(child, bool, max_passes=1, timeout=1), "set timeout= on the steps"),
    (lambda: w.repeat_while(child.max_attempts(1), bool, max_passes=1), "set policies on 'w'"),
    (lambda: w.repeat_while(loop, bool, max_passes=1), "add a step after the inner one"),
    (lambda: w.repeat_while(Workflow("b", Order).then(step), bool, max_passes=1), "one state="),
    (lambda: w.delay(1, name="child").repeat_while(child, bool, max_passes=1), "a loop and a step"),
    (lambda: w.delay(-1), "not negative"),
    (lambda: w.delay(hours=1, until="at"), "a length or until=, not both"),
    (lambda: w.delay(until=timedelta(1)), "until must be a key of the state"),
    (lambda: w.wait_for_signal(), "a signal's name must be"),
    (lambda: w.wait_for_signal(["a", "b"]), "use wait_for_signals"),
    (lambda: w.wait_for_signal("a", on_timeout=END), "add timeout="),
    (lambda: one.wait_for_signal("a", timeout=1, on_timeout="stpe"), "its steps are step, a"),
    (lambda: one.then(step).wait_for_approval(on_reject="step"), "give them name="),
    (lambda: w.wait_for_signal("a", match=step), "called with (state, payload)"),
    (lambda: w.wait_for_signal("a", model=dict), "model= takes a pydantic model class"),
    (lambda: w.wait_for_signals("ab"), "a list with at least one entry"),
    (lambda: w.wait_for_signals(["a", "a"]), "use two waits"),
    (lambda: w.wait_for_signals(["a", "b"], mode="quorum", quorum=3), "make it 2 at most"),
    (lambda: w.wait_for_approval(on_reject="no"), "on_reject of the step 'approval'"),
    (lambda: w.wait_for_workflow(child), "run_workflow to start one"),
    (lambda: w.wait_for_workflows(["a", "b"]), "workflow ids or a state key"),
    (lambda: w.wait_for_workflows([uuid4()], mode="quorum", quorum=2), "make it 1 at most"),
    (lambda: one.must_complete_within(), "such as hours=2"),
    (lambda: one.on_deadline(step), "add must_complete_within"),
    (lambda: one.budget(max_cost=-1), "not negative"),
    (lambda: one.budget(max_items=0), "at least 1"),
    (lambda: RetryPolicy(jitter=2), "between 0 and 1"),
    (lambda: RetryPolicy(factor=0.5), "at least 1"),
    (lambda: RetryPolicy(retry_on=[OSError]), "a tuple of exception classes"),
]


@pytest.mark.parametrize(("build", "fix"), MISTAKES, ids=[fix for _, fix in MISTAKES])
def test_a_mistake_is_refused_with_its_fix_before_any_run(engine, build, fix):
    with pytest.raises(DefinitionError) as refusal:
        engine.register(build())
    assert fix in str(refusal.value)


@pytest.mark.parametrize(
    "handler",
    [
        coroutine,
        Plain,
        Plain(),
        Plain().handle,
        Awaited,
        Static,
        Called(),
        NeedsClient(None),
        functools.partial(coroutine),
        lambda state: coroutine(state),
        Mock(return_value={"ran": True}),
        AsyncMock(return_value={"ran": True}),
    ],
)
def test_every_form_of_handler_runs(engine, handler):
    assert engine.run(w.then(handler)) == {"ran": True}


def test_building_on_a_definition_leaves_it_as_it_was(engine):
    base = Workflow("w").then(step)
    before = base.definition.plan
    base.compensate_with(step).on_cancel(step).budget(max_cost=1).then(coroutine)
    Workflow("other").delay(1).repeat_while(base, bool, max_passes=1)
    assert base.max_attempts(3).definition.plan == before
    assert set(base.max_attempts(3).definition.bindings) == {"step"}

"""What the builder's options become in the stored plan, and which values it refuses."""

import functools
from types import SimpleNamespace

import pytest
from pydantic import BaseModel, ConfigDict

from sagafold import DefinitionError, RetryPolicy, Workflow
from sagafold.domain.definition.plan import MODEL, Budget
from tests.domain.bench import branch, noop, plain

SAGA, CHILD = Workflow("saga"), plain("send", called="child")


class Order(BaseModel):
    model_config = ConfigDict(extra="forbid")
    id: int = 0
    items: list[int] = []


def steps(workflow):
    return workflow.definition.plan.steps


def names(workflow):
    return [step.name for step in steps(workflow)]


def never(state):
    return False


METHODS = {
    "parallel": [[noop]],
    "for_each": ["items", noop],
    "run_workflow": [CHILD],
    "start_workflow": [CHILD],
    "repeat_until": [noop, never],
    "repeat_while": [noop, never],
    "delay": [1],
    "wait_for_signal": ["go"],
    "wait_for_signals": [["go"]],
    "wait_for_approval": [],
    "wait_for_workflow": ["id"],
    "wait_for_workflows": ["ids"],
}


@pytest.mark.parametrize("method", METHODS)
def test_a_misspelt_option_is_refused_by_the_method_that_got_it(method):
    with pytest.raises(DefinitionError, match=f"^{method} does not take nmae="):
        getattr(SAGA, method)(*METHODS[method], nmae="x")


async def streaming(state):
    yield


REFUSED = [
    ("^concurrency must", lambda: SAGA.for_each("items", noop, concurrency=1.5)),
    ("^items_key must", lambda: SAGA.for_each(None, noop)),
    ("^items_key must", lambda: SAGA.start_workflow(CHILD, items_key="")),
    ("^item_key must", lambda: SAGA.for_each("items", CHILD, item_key=7)),
    ("^result_key must", lambda: SAGA.start_workflow(CHILD, "\ud800")),
    ("^result_key must", lambda: SAGA.wait_for_signal("go", result_key="")),
    ("^quorum must", lambda: SAGA.for_each("items", noop, mode="quorum", quorum=0)),
    ("^max_passes must", lambda: SAGA.repeat_until(noop, never, max_passes=2**63)),
    ("^max_attempts must", lambda: SAGA.max_attempts(0)),
    ("^max_attempts must", lambda: RetryPolicy(max_attempts=True)),
    ("^backoff must", lambda: RetryPolicy(backoff=-1)),
    ("^max_backoff must", lambda: RetryPolicy(max_backoff=True)),
    ("^factor must", lambda: RetryPolicy(factor="2")),
    ("^jitter must", lambda: RetryPolicy(jitter="0")),
    ("exception classes", lambda: RetryPolicy(retry_on=int)),
    ("^timeout must", lambda: SAGA.then(noop, timeout=-1)),
    ("^timeout must", lambda: SAGA.wait_for_signal("go", timeout=-1)),
    ("^seconds must", lambda: SAGA.delay(-1)),
    ("^minutes must", lambda: SAGA.delay(minutes=-1)),
    ("^hours must", lambda: SAGA.delay(hours=-1)),
    ("^days must", lambda: SAGA.delay(days=-1)),
    ("^a cost must", lambda: SAGA.budget(max_cost=True)),
    ("^compensate_on_failure must be True", lambda: SAGA.compensate_on_failure("no")),
    ("^compensate_on_rewind must be True", lambda: SAGA.compensate_on_rewind("no")),
    ("^if_uncertain must be True", lambda: CHILD.compensate_with(noop, if_uncertain="no")),
    ("1 to 200 printable", lambda: Workflow("")),
    ("1 to 200 printable", lambda: Workflow("x" * 201)),
    ("1 to 200 printable", lambda: Workflow(7)),
    ("^the step to go to", lambda: SAGA.wait_for_approval(on_reject=7)),
    ("^an approval's name", lambda: SAGA.wait_for_approval("_next_step")),
    ("^the signals must be a list", lambda: SAGA.wait_for_signals("go")),
    ("takes a pydantic model class", lambda: Workflow("saga", Order())),
    ("is a generator", lambda: SAGA.then(streaming)),
    ("two different handlers", lambda: CHILD.then(never, name="send").definition),
    ("set policies on", lambda: SAGA.repeat_until(CHILD.on_cancel(noop), never, max_passes=1)),
]


@pytest.mark.parametrize(("cause", "build"), REFUSED, ids=[cause for cause, _ in REFUSED])
def test_a_wrong_value_is_refused_by_name(cause, build):
    with pytest.raises(DefinitionError, match=cause):
        build()


def test_values_at_the_edge_of_what_is_allowed_are_kept():
    workflow = Workflow("x" * 200).then(noop, retry=RetryPolicy(factor=1)).budget(max_cost=0)
    workflow = workflow.for_each("items", noop, name="each", mode="quorum", quorum=2)
    workflow = workflow.wait_for_signals(["a", "b", "c"], mode="quorum", quorum=3)
    plan = workflow.budget(max_items=2).definition.plan
    assert (plan.steps[0].call.factor, plan.budget) == (1, Budget(max_items=2, max_cost=0))
    assert [step.quorum for step in plan.steps[1:]] == [2, 3]


def test_units_of_time_add_up():
    assert steps(SAGA.delay(1, minutes=1, hours=1, days=1))[0].seconds == 90_061


def test_a_delay_keeps_the_key_of_its_moment():
    assert steps(SAGA.delay(until="due"))[0].source_key == "due"


def test_the_default_attempts_reach_every_handler_that_sets_none():
    workflow = SAGA.parallel([branch("a", noop), branch("b", max_attempts=2, timeout=9)])
    workflow = workflow.for_each("items", noop, compensate_item=noop).on_cancel(noop)
    workflow = workflow.must_complete_within(5).on_deadline(noop, max_attempts=4)
    workflow = workflow.repeat_until(noop, never, max_passes=1, name="poll", max_attempts=5)
    plan = workflow.max_attempts(7).definition.plan
    (a, b), each, poll = plan.steps[0].branches, plan.steps[1], plan.steps[2]
    assert [call.attempts for call in (a.call, a.undo, each.item_undo, plan.on_cancel)] == [7] * 4
    assert [call.attempts for call in (b.call, plan.on_deadline, poll.call)] == [2, 4, 5]
    assert b.call.timeout == 9


def test_steps_take_their_names_from_what_they_run_or_wait_for():
    workflow = SAGA.for_each("items", CHILD).wait_for_signals(["a", "b"]).wait_for_workflow("id")
    workflow = workflow.wait_for_workflows("ids").wait_for_signal(name="go")
    workflow = workflow.wait_for_approval(name="ok")
    assert names(workflow)[:4] == ["child", "a+b", "wait_for_workflow_2", "wait_for_workflows_3"]
    assert [step.signals for step in steps(workflow)[4:]] == [("go",), ("ok",)]


def test_a_workflow_has_no_version_and_no_steps_until_it_is_given_them():
    assert (Workflow("saga").version, Workflow("saga", version=2).version, steps(SAGA)) == (
        None,
        "2",
        (),
    )


def test_a_model_that_forbids_other_keys_accepts_its_own_and_is_needed_by_workers():
    plan = Workflow("saga", Order).then(noop).for_each("items", noop, "id").definition.plan
    assert plan.needs() == (MODEL,)


def test_a_loop_in_a_loop_moves_with_its_body_and_keeps_given_names():
    inner = Workflow("body").then(lambda state: None, name="step_0")
    inner = inner.repeat_while(noop, never, max_passes=1).then(lambda state: None)
    workflow = plain("a", "b").repeat_until(inner, never, max_passes=1, name="outer").delay(1)
    assert names(workflow) == ["a", "b", "step_0", "noop", "step_4", "delay_5"]
    assert [guard.loop_end for guard in steps(workflow)[3].guards] == [3]
    assert steps(workflow)[4].loop.name == "outer"


def test_a_jump_is_carried_to_a_new_version_by_place_by_name_or_as_the_end():
    old, new = (plain(*each).definition.plan for each in ("abbc", "abbxc"))
    assert [new.index_from(old, index) for index in (2, 3, 4)] == [2, 4, 5]
    assert old.index_from(old, 4) == 4


def test_a_match_by_fields_needs_every_field_in_a_mapping_or_a_model():
    match = SAGA.wait_for_signal("go", match={"id": 1}).definition.bindings["go/match"].target
    payloads = [{"id": 1}, Order(id=1), {"id": 2}, {}, ["id"], None]
    assert [match({}, payload) for payload in payloads] == [True, True] + [False] * 4


def test_two_waits_share_a_name_only_if_they_match_the_same_fields():
    first = SAGA.wait_for_signal("go", match={"id": 1})
    assert names(first.wait_for_signal("go", match={"id": 1})) == ["go", "go"]
    with pytest.raises(DefinitionError, match="two different handlers"):
        names(first.wait_for_signal("go", match={"id": 2}))


def test_a_handler_is_judged_by_what_will_really_be_called():
    @functools.wraps(lambda state, database: None)
    def injected(state):
        pass

    workflow = SAGA.then(injected, name="a").then(SimpleNamespace(handle=noop), name="b")
    assert [workflow.definition.bindings[name].function() for name in "ab"] == [injected, noop]


def test_large_counts_and_a_named_item_key_are_kept():
    workflow = SAGA.start_workflow(CHILD, items_key="items", item_key="line")
    workflow = workflow.start_workflow(CHILD).for_each("items", noop, concurrency=2**63 - 1)
    assert [step.item_key for step in steps(workflow)] == ["line", None, None]
    assert steps(workflow)[2].concurrency == 2**63 - 1


def test_an_object_that_is_callable_and_has_handle_runs_handle():
    class Both:
        __call__ = handle = noop

    class Handler(Both):
        def handle(self, state):
            return "handled"

    binding = SAGA.then(Handler(), name="a").definition.bindings["a"]
    assert binding.function()({}) == "handled"


def test_an_approvals_name_must_be_a_key_only_if_its_decision_goes_under_it():
    workflow = SAGA.wait_for_approval("_next_step", result_key="verdict")
    assert names(workflow.wait_for_signal("_next_step")) == ["_next_step"] * 2


def test_a_loop_renumbers_neither_a_childs_steps_nor_a_handler_named_like_a_number():
    def step_7(state):
        pass

    child = Workflow("step_0").then(lambda state: None)
    body = Workflow("body").run_workflow(child).then(step_7)
    workflow = plain("a").repeat_until(body, never, max_passes=1)
    assert (steps(workflow)[1].child, names(workflow)[2]) == (child.definition.plan, "step_7")

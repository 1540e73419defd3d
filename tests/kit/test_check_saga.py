"""What `check_saga` must not mistake for a bug, and how it takes its options."""

from dataclasses import dataclass, field
from itertools import count
from random import Random
from uuid import uuid4

import pytest
from hypothesis import strategies as st
from pydantic import BaseModel

from sagafold import InvalidArgument, PermanentError, StateError, Step, Workflow, context
from sagafold.testing import SagaViolation, check_saga, random_saga
from tests.kit.gallery import IDS, book, creates, deletes, extend, saga, unbook, world
from tests.support.sizes import sized


def check(workflow, state=None, **options):
    options = {"reset": world.reset, "observe": world.observe, "ids": IDS, **options}
    options.setdefault("scenarios", sized(20, 120))
    return check_saga(workflow, state, **options)


@pytest.mark.parametrize("seed", [0, 2, 4, 5, 17, 18, 22])
@pytest.mark.usefixtures("some_faults")
def test_a_sound_random_definition_passes(seed):
    made = random_saga(Random(seed), max_steps=3, max_depth=1)
    fake = made.world
    options = {"reset": fake.reset, "observe": fake.observe, "signals": made.signals}
    check(made.workflow, made.state, invariants=[lambda view: not fake.complaints], **options)


@pytest.mark.parametrize("kind", ["key", "uuid", "number"])
@pytest.mark.parametrize("view", [dict, set, sorted, lambda rows: sorted(rows.items())])
@pytest.mark.usefixtures("some_faults")
def test_ids_that_differ_from_run_to_run_are_no_difference(kind, view):
    rows, by_key, numbers = {}, {}, count()
    makers = {"key": lambda: f"ch_{context().idempotency_key}", "uuid": uuid4}

    def create(state):
        key = context().idempotency_key
        if key not in by_key:
            by_key[key] = makers.get(kind, lambda: next(numbers))()
            rows[by_key[key]] = context().step
        return {f"{context().step}_id": by_key[key]}

    def reset():
        nonlocal numbers
        numbers = count()
        rows.clear()
        by_key.clear()

    def delete(state):
        rows.pop(state[f"{context().step}_id"], None)

    steps = [Step(create, name=name, compensate_with=delete) for name in "ab"]
    check(saga().parallel(steps), reset=reset, observe=lambda: view(rows), scenarios=1)


def test_a_count_is_not_mistaken_for_an_id_with_the_same_value():
    rows = []

    def create(state):
        rows.append("row")
        return {"row_id": len(rows)}

    workflow = saga().then(create).compensate_with(lambda state: rows.clear())
    with pytest.raises(SagaViolation, match="world should be 1, but is 2"):
        check(workflow, reset=rows.clear, observe=lambda: len(rows))


def test_a_rerun_that_returns_too_little_is_found_though_no_handler_raises():
    def plan(state):
        repeated = context().idempotency_key in world.by_key
        return None if repeated else world.once(lambda: {"legs": ["a"]})

    with pytest.raises(SagaViolation, match="A crash alone made the workflow fail"):
        check(saga().then(plan).for_each("legs", book, compensate_item=unbook))


@dataclass
class Shop:
    orders: set = field(default_factory=set)


class PlainShop:
    def __init__(self):
        self.orders = set()


@pytest.mark.parametrize("shop", [Shop(), PlainShop()])
def test_observe_may_return_the_live_objects(shop):
    workflow = saga().then(lambda state: shop.orders.add(1), name="order")
    with pytest.raises(SagaViolation, match=r"world\['orders'\] should be set\(\), but is \{1\}"):
        check(workflow, reset=shop.orders.clear, observe=lambda: shop)


def mailing(undo):
    workflow = saga().then(creates("user")).compensate_with(undo).then(creates("email"))
    return extend(workflow, "invoice")


@pytest.mark.parametrize("observe", [world.observe, lambda: sorted(world.records.values())])
def test_an_irreversible_step_may_stay_but_excuses_no_other(observe):
    with pytest.raises(SagaViolation, match="list it in irreversible="):
        check(mailing(deletes("user")), observe=observe)
    check(mailing(deletes("user")), observe=observe, irreversible=["create_email"])
    forgetful = mailing(lambda state: "email" in world.records.values() or deletes("user")(state))
    with pytest.raises(SagaViolation, match="'user'"):
        check(forgetful, observe=observe, irreversible=["create_email"])


def test_an_irreversible_step_still_has_to_be_idempotent():
    workflow = saga().then(lambda state: {"mail": world.insert("email")}, name="send")
    with pytest.raises(SagaViolation, match="send ran more than once"):
        check(workflow, irreversible=["send"])


@pytest.mark.usefixtures("some_faults")
def test_nothing_is_unwound_across_a_point_of_no_return():
    workflow = saga("order").then(creates("shipment"), pivot=True).then(creates("email"))
    assert check(workflow).never_ran == []


@pytest.mark.usefixtures("some_faults")
def test_a_detached_workflows_effects_are_its_own():
    check(extend(saga("order").start_workflow(saga("audit", name="audit")), "invoice"))


@pytest.mark.usefixtures("some_faults")
def test_a_quorum_may_have_other_winners():
    options = {"compensate_item": unbook, "mode": "quorum", "quorum": 2}
    check(saga().for_each("hotels", book, "won", **options), {"hotels": ["a", "b", "c"]})


def test_a_saga_that_keeps_its_ledger_is_cancelled_or_retried_by_an_operator():
    check(extend(Workflow("kept"), "user", "plan"))
    leaky = extend(Workflow("kept").then(creates("user")), "plan")
    with pytest.raises(SagaViolation, match="an operator cancelled it"):
        check(leaky, replay=[("fail", "create_plan")])


def test_an_effect_whose_outcome_is_unknown_counts_only_when_strict():
    def refund(state):
        world.delete(world.by_key.get(context().step_idempotency_key))

    charge = saga().then(creates("charge"), timeout=5)
    check(charge.compensate_with(refund))
    with pytest.raises(SagaViolation, match="cannot tell what create_charge did"):
        check(charge.compensate_with(refund), strict=True)
    check(charge.compensate_with(refund, if_uncertain=True), strict=True)


def test_a_saga_that_fails_by_itself_passes_only_if_it_means_to():
    def decline(state):
        raise PermanentError("declined")

    checked = check(extend(saga("user").then(decline), "invoice"))
    assert checked.never_ran == ["create_invoice", "undo create_invoice"]
    with pytest.raises(SagaViolation, match="fails by itself: KeyError: 'card'"):
        check(saga("user").then(lambda state: state["card"]))


def test_a_signals_payload_may_depend_on_the_state():
    workflow = saga("order").wait_for_signal("paid", match=lambda s, p: p["id"] == s["order_id"])
    check(workflow, signals={"paid": lambda state: {"id": state["order_id"]}})
    with pytest.raises(SagaViolation, match="never ends: it is waiting_for_signal at paid"):
        check(workflow, signals={"paid": {"id": "another"}})


@pytest.mark.usefixtures("some_faults")
def test_a_workflow_that_it_waits_for_by_id_gets_a_stand_in():
    other = uuid4()
    workflow = extend(saga("order").wait_for_workflow("payment", result_key="paid"), "shipment")
    with pytest.raises(InvalidArgument, match=f"give check_saga awaited={{'{other}'"):
        check(workflow, {"payment": other})
    assert check(workflow, {"payment": other}, awaited={other: {"amount": 5}}).never_ran == []


def test_a_scripted_payload_that_does_not_fit_the_state_is_refused():
    class Order(BaseModel):
        count: int = 0

    with pytest.raises(StateError, match="does not fit Order"):
        check(Workflow("w", Order).wait_for_signal("go"), {}, signals={"go": {"count": "many"}})


@pytest.mark.usefixtures("some_faults")
def test_a_strategy_gives_several_inputs():
    legs = st.fixed_dictionaries({"legs": st.lists(st.sampled_from("abc"), max_size=2)})
    assert check(saga().for_each("legs", book, compensate_item=unbook), legs, inputs=4).inputs == 4


def test_the_injected_failures_stay_out_of_the_log(caplog):
    check(saga("user"), scenarios=1)
    assert caplog.records == []


@pytest.mark.parametrize(
    ("options", "says"),
    [
        ({}, r"give check_saga signals=\{'go'"),
        ({"signals": {"og": None}}, "nothing waits for the signal 'og'"),
        ({"irreversible": ["create_usr"]}, "no handler is named 'create_usr'"),
        ({"replay": [("explode", "create_user")]}, "'explode' is not a fault"),
        ({"signals": {"go": None}, "replay": [("fail", "usr")]}, "never applies"),
        ({"signals": {"go": None}, "reset": lambda: world.by_key.clear()}, r"reset\(\) leaves"),
        ({"signals": {"go": None}, "reset": lambda: world.records.clear()}, "two clean runs"),
        ({"observe": {}}, "must be functions"),
        ({"scenarios": 0}, "at least 1"),
    ],
)
def test_a_mistake_in_the_call_is_named(options, says):
    world.reset()
    with pytest.raises(InvalidArgument, match=says):
        check(saga("user").wait_for_signal("go"), **options)

"""What `check_saga` must not let pass, each beside the nearest thing that it must."""

from decimal import Decimal
from uuid import uuid4

import pytest
from pydantic import BaseModel, Field

from sagafold import InvalidArgument, Step, Workflow, context
from sagafold.testing import SagaViolation, check_saga
from tests.kit.gallery import IDS, creates, deletes, extend, saga, world


def check(workflow, state=None, **options):
    defaults = {"reset": world.reset, "observe": world.observe, "ids": IDS, "scenarios": 1}
    return check_saga(workflow, state, **defaults | options)


def pays(amount, add=world.add_once):
    return lambda state: add("balance", -amount)


SHAPES = {
    "a number": lambda: world.balance,
    "a float": lambda: world.balance / 10 + 0.1,
    "a decimal in a tuple": lambda: (Decimal(world.balance), world.stock),
    "a row in a list": lambda: [{"account": "a", "balance": world.balance}],
    "a key that comes with its first use": lambda: (
        {} if world.balance == 100 else {"spent": 100 - world.balance}
    ),
}


@pytest.mark.parametrize("observe", SHAPES.values(), ids=SHAPES)
def test_a_refund_of_3000_for_30_fails_beside_an_irreversible_fee(observe):
    def order(refund):
        charged = saga().then(pays(2), name="fee").then(pays(30), name="charge")
        return extend(charged.compensate_with(pays(-refund)), "invoice")

    check(order(30), observe=observe, irreversible=["fee"])
    with pytest.raises(SagaViolation, match="not as it began"):
        check(order(3000), observe=observe, irreversible=["fee"])


def test_the_report_counts_the_irreversible_amount_in():
    order = saga().then(pays(2), name="fee").then(pays(30), name="charge")
    with pytest.raises(SagaViolation, match="should be 98, but is 3068"):
        check(order.compensate_with(pays(-3000)), irreversible=["fee"])


@pytest.mark.parametrize("whole", ["group", "child"])
@pytest.mark.usefixtures("some_faults")
def test_a_part_that_has_an_undo_is_checked_inside_an_irreversible_whole(whole):
    def order(refund):
        if whole == "child":
            child = saga(name="pay").then(pays(2), name="fee").then(pays(30), name="charge")
            return saga().run_workflow(child.compensate_with(pays(-refund)))
        charge = Step(pays(30), name="charge", compensate_with=pays(-refund))
        return saga().parallel([Step(pays(2), name="fee"), charge], name="pay")

    check(order(30), irreversible=["pay"])
    with pytest.raises(SagaViolation, match="not as it began"):
        check(order(3000), irreversible=["pay"])


@pytest.mark.usefixtures("some_faults")
def test_an_irreversible_step_excuses_one_element_and_not_its_twin():
    def observe():
        return sorted(world.records.values())

    mailed = saga().then(creates("email"), name="first").then(creates("email"), name="second")
    check(mailed.compensate_with(deletes("email")), observe=observe, irreversible=["first"])
    with pytest.raises(SagaViolation, match="have no undo: second"):
        check(mailed, observe=observe, irreversible=["first"])


def test_a_doubled_effect_fails_although_it_is_listed_as_unresolved():
    def order(add):
        return saga().then(pays(30, add), name="charge").compensate_with(pays(-30))

    lost = [("lose_replies", "charge")]
    check(order(world.add_once), replay=lost)
    with pytest.raises(SagaViolation, match=r"(?s)twice under one key.*charge is unresolved"):
        check(order(world.add), replay=lost)


def test_an_effect_in_doubt_that_a_rewind_repeats_under_a_new_key_fails():
    routed = []
    pay = saga(name="pay").then(pays(30), name="charge").compensate_with(pays(-30))

    def reset():
        world.reset()
        routed.clear()

    def order(second_route):
        def route(state):
            routed.append(second_route if routed else "card")
            return {"by": routed[-1]}

        by_card = (
            saga().then(route).run_workflow(pay, name="card", when=lambda s: s["by"] == "card")
        )
        return by_card.run_workflow(pay, name="bank", when=lambda s: s["by"] == "bank")

    # Another step has other keys, so the engine cannot know that it is the same payment.
    lost = {"replay": [("lose_replies", "pay:charge"), ("rewind", "the end", "start")]}
    check(order("card"), reset=reset, **lost)
    with pytest.raises(SagaViolation, match="charge had its effect again under a new key"):
        check(order("bank"), reset=reset, **lost)


def test_a_rewind_over_an_irreversible_step_is_played():
    def order(refund):
        charged = saga().then(pays(2), name="fee").then(pays(30), name="charge")
        return charged.compensate_with(pays(-refund))

    rewound = {"irreversible": ["fee"], "replay": [("rewind", "the end", "start")]}
    check(order(30), **rewound)
    with pytest.raises(SagaViolation, match="not as after a clean run"):
        check(order(3000), **rewound)


def test_an_unresolved_effect_excuses_no_wrong_undo_beside_it():
    def order(refund):
        charged = saga().then(pays(30), name="charge").compensate_with(pays(-refund))
        return charged.then(pays(5), name="tip").compensate_with(pays(-5))

    lost = [("lose_replies", "tip")]
    check(order(30), replay=lost)
    with pytest.raises(SagaViolation, match="should be 95, but is 3065"):
        check(order(3000), replay=lost)


@pytest.mark.parametrize("key", ["plan", "plan_id", "id"])
def test_a_value_is_no_id_for_looking_like_one(key):
    plan = {}

    def upgrade(state):
        plan["tier"] = f"tier{int(plan['tier'][-1]) + 1}"
        return {key: plan["tier"]}

    def reset(state=None):
        plan["tier"] = "tier1"

    with pytest.raises(SagaViolation, match="should be 'tier2', but is 'tier3'"):
        check(saga().then(upgrade).compensate_with(reset), reset=reset, observe=plan.copy, ids=[])


def test_the_report_says_which_results_may_be_ids():
    with pytest.raises(SagaViolation, match=r"add ids=\['user_id'\]"):
        check(saga("user"), ids=[])
    check(saga("user"), ids=["user_id"])
    with pytest.raises(InvalidArgument, match="ids must be a list of names"):
        check(saga("user"), ids=[str.isdigit])


@pytest.mark.parametrize("form", [str, lambda made: made.hex, "ch_{}".format, lambda made: made])
@pytest.mark.parametrize("is_returned", [True, False])
@pytest.mark.usefixtures("some_faults")
def test_a_uuid_is_an_id_without_being_named(form, is_returned):
    def create(state):
        made = world.records.setdefault(context().idempotency_key, form(uuid4()))
        return {"made": made} if is_returned else None

    def delete(state):
        world.delete(context().step_idempotency_key)

    check(saga().then(create).compensate_with(delete), ids=[])


def test_a_uuid_of_the_input_stands_for_no_other():
    def grant(state):
        repeated = context().idempotency_key in world.by_key
        world.plan = world.by_key[context().idempotency_key] = state["b" if repeated else "a"]
        return {"holder": world.plan}

    granted = saga().then(grant).compensate_with(lambda state: setattr(world, "plan", "basic"))
    with pytest.raises(SagaViolation, match=r"world\['plan'\] should be"):
        check(granted, {"a": uuid4(), "b": uuid4()})


class Order(BaseModel):
    lines: list[int] = [1]
    total: int = Field(0, alias="sum")


def set_key(state):
    state["total"] = 1


def set_field(state):
    state.total = 1


async def append(state):
    state["lines"].append(2)


class Appender:
    def handle(self, state):
        return append(state)


@pytest.mark.parametrize(
    ("workflow", "says"),
    [
        (Workflow("w").then(set_key), "set_key changes its argument at 'total'"),
        (Workflow("w", Order).then(set_field), "set_field changes its argument at 'total'"),
        (Workflow("w").then(append), "append changes its argument at 'lines'"),
        (Workflow("w").then(Appender), "Appender changes its argument"),
        (Workflow("w").parallel([set_key, print]), "set_key changes"),
        (Workflow("w").for_each("lines", lambda s, item: set_key(s), name="f"), r"f\[0\] changes"),
        (Workflow("w").run_workflow(Workflow("c").then(set_key)), "set_key changes"),
        (Workflow("w").then(print).compensate_with(set_key), "undo print changes"),
    ],
)
def test_a_handler_that_changes_its_argument_and_returns_nothing_is_reported(workflow, says):
    with pytest.raises(SagaViolation, match=says):
        check(workflow, {"lines": [1]})


def test_a_handler_may_change_its_argument_and_return_it():
    check(Workflow("w").then(lambda state: set_key(state) or state))
    check(Workflow("w", Order).then(lambda state: set_field(state) or state))


def test_a_result_key_that_the_model_lacks_is_reported():
    class Open(Order, extra="allow"):
        pass

    with pytest.raises(SagaViolation, match="add returns the key 'totl', which Order does not"):
        check(Workflow("w", Order).then(lambda state: {"totl": 1}, name="add"))
    with pytest.raises(SagaViolation, match="goes to the key 'prices', which Order does not"):
        check(Workflow("w", Order).for_each("lines", lambda state, item: item, "prices"))
    check(Workflow("w", Order).then(lambda state: {"sum": 1}).then(lambda state: {"total": 2}))
    check(Workflow("w", Open).then(lambda state: {"totl": 1}))

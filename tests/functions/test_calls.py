import asyncio
import gc
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from decimal import Decimal

import pytest

from sagafold import (
    NO_EFFECT,
    ChildFailed,
    DefinitionError,
    KeyConflict,
    PermanentError,
    Rejected,
    SagafoldError,
    StateError,
    StepFailed,
    WaitTimedOut,
    Workflow,
    WorkflowFailed,
    gather,
    new_id,
    now,
    publish,
    restart,
    run_workflow,
    sleep,
    step,
    wait_for_approval,
    wait_for_signal,
    wait_for_workflow,
    workflow,
)
from tests.functions.travel import Charge, charge, hold, steps_of


@workflow(compensate_on_failure=True)
async def book(customer: str, cents: int = 250) -> Charge:
    await hold("room")
    await hold("car")
    return await charge(customer, cents)


def test_a_function_returns_its_typed_result(url, open_engine, world):
    assert open_engine(url).run(book("ada")) == Charge(id="ada", amount=Decimal("2.5"))
    assert world.log == ["room", "car", "charge 250"]


def test_the_async_engine_runs_a_function_with_an_async_step(engine):
    @step
    async def double(number: int) -> int:
        await asyncio.sleep(0)
        return 2 * number

    @workflow
    async def twice(number: int) -> int:
        return await double(await double(number))

    async def main():
        return await engine.aio.run(twice(3))

    assert asyncio.run(main()) == 12
    assert asyncio.run(double.fn(1)) == 2


def test_arguments_can_be_given_by_name(engine, world):
    engine.register(book)
    assert engine.run("book", {"customer": "ada", "cents": 100}).amount == 1
    for given, why in (({}, "needs the argument"), ({"customer": "a", "x": 1}, "no argument 'x'")):
        with pytest.raises(StateError, match=why):
            engine.dispatch("book", given)


def test_a_key_is_for_one_set_of_arguments(engine):
    run = engine.dispatch(book("ada"), idempotency_key="k")
    assert engine.dispatch("book", {"customer": "ada"}, idempotency_key="k") == run
    with pytest.raises(KeyConflict, match="customer"):
        engine.dispatch(book("bob"), idempotency_key="k")


def test_calls_go_by_name_and_count_and_show_their_values(engine, start, world):
    run = start(book("ada"))
    assert steps_of(engine, run) == ["hold", "hold#2", "charge"]
    car = engine.effects(run)[1]
    assert (car.step, car.arguments, car.result) == ("hold#2", {"what": "car"}, "CAR")
    timeline = engine.workflow_timeline(run)
    assert (timeline[1].arguments, timeline[2].result) == ({"what": "room"}, "ROOM")


def test_a_failure_that_escapes_is_unwound_in_reverse(engine, world):
    world.refuse("charge 250")
    with pytest.raises(WorkflowFailed, match="no charge"):
        engine.run(book("ada"))
    assert world.log == ["room", "car", "undo car", "undo room"]


def test_unwinding_never_runs_the_body(sqlite_url, open_engine, world):
    entered = []

    @workflow
    async def waits() -> None:
        entered.append(1)
        await charge("ada", 5)
        await wait_for_signal("go")

    first = open_engine(sqlite_url)
    run = first.dispatch(waits())
    first.run_until_idle()
    first.close()
    second = open_engine(sqlite_url, [waits])
    second.cancel_workflow(run)
    second.run_until_idle()
    assert (world.log, entered) == (["charge 5", "refund 5"], [1])


@dataclass
class Point:
    x: int
    tags: tuple[str, ...]


def test_values_come_back_through_their_annotations(engine, start):
    @step
    def move(point: Point) -> list[Point]:
        return [point, Point(point.x + 1, ())]

    @workflow
    async def moves(point: Point) -> list[Point]:
        moved = await move(point)
        await wait_for_signal("go")
        return moved

    run = start(moves(Point(1, ("a",))))
    engine.signal(run, "go")
    engine.run_until_idle()
    assert engine.result(run) == [Point(1, ("a",)), Point(2, ())]


def test_a_union_must_not_turn_one_member_into_another(engine):
    class Twin(Charge):
        pass

    @workflow
    async def takes(made: Charge | Twin) -> None: ...

    with pytest.raises(StateError, match=r"^the argument .made. of takes would not come back"):
        engine.dispatch(takes(Twin(id="a", amount=1)))


def test_a_caught_failure_leaves_its_doubt_listed(engine, start, world):
    @workflow
    async def tries() -> list[bool]:
        try:
            await hold("room")
        except StepFailed as failure:
            await hold("tent")
            return [failure.caused_by(kind) for kind in (ConnectionError, OSError, KeyError)]
        return []

    world.failing["room"] = ConnectionError("reset")
    run = start(tries())
    assert engine.result(run) == [True, True, False]
    assert [effect.step for effect in engine.workflow_status(run).unresolved] == ["hold"]


def test_a_retry_returns_to_the_failed_step_under_its_key(engine, start, world):
    @workflow
    async def both() -> str:
        return await hold("room") + await hold("car")

    world.failing["car"] = ConnectionError("reset")
    run = start(both())
    assert engine.workflow_status(run).status == "failed"
    world.failing.clear()
    engine.retry_workflow(run)
    engine.run_until_idle()
    assert (engine.result(run), world.log) == ("ROOMCAR", ["room", "car"])
    assert len(set(world.keys_of("car"))) == 1


def test_a_lookup_settles_a_doubt(engine):
    @step(max_attempts=1)
    def pay(cents: int) -> int:
        raise TimeoutError

    @pay.lookup
    def find(cents: int):
        return cents if cents > 1 else NO_EFFECT

    @workflow
    async def pays(cents: int) -> int:
        return await pay(cents)

    assert engine.run(pays(7)) == 7
    with pytest.raises(WorkflowFailed):
        engine.run(pays(1))


def test_a_person_can_give_the_result_of_a_call_in_doubt(engine, start, world):
    @workflow
    async def pays() -> Charge:
        return await charge("ada", 5)

    world.failing["charge 5"] = ConnectionError("reset")
    run = start(pays())
    found = {"id": "found", "amount": "0.05"}
    engine.resolve(run, engine.effects(run)[0].key, outcome="happened", result=found)
    engine.retry_workflow(run)
    engine.run_until_idle()
    assert (engine.result(run), len(world.keys)) == (Charge(**found), 1)


def test_only_the_chosen_errors_unwind(engine, start, world):
    @workflow(compensate_on_failure=PermanentError)
    async def picky(what: str) -> None:
        await hold("room")
        await hold(what)

    world.failing = {"bug": KeyError("x"), "refused": PermanentError("no")}
    assert engine.workflow_status(start(picky("bug"))).compensation == "none"
    assert engine.workflow_status(start(picky("refused"))).compensation == "done"


def test_waits_end_by_their_signals_or_raise(engine, start, clock):
    @workflow
    async def waits() -> list[object]:
        await sleep(60)
        seen = [(await wait_for_signal("paid", Charge, match=lambda c: c.id == "mine")).amount]
        try:
            await wait_for_signal("never", timeout=timedelta(days=2))
        except WaitTimedOut:
            seen.append("late")
        try:
            await wait_for_approval()
        except Rejected:
            seen.append("rejected")
        return [*seen, (await wait_for_approval())["by"]]

    run = start(waits())
    engine.signal(run, "paid", {"id": "other", "amount": 1})
    engine.signal(run, "paid", Charge(id="mine", amount=2))
    for seconds in (60, 2 * 86400):
        clock.advance(seconds=seconds)
        engine.run_until_idle()
    for decide in (engine.reject, engine.approve):
        decide(run, actor="lead")
        engine.run_until_idle()
    assert engine.result(run) == [Decimal(2), "late", "rejected", "lead"]


@pytest.mark.parametrize("restarts", [False, True])
def test_a_repeated_decision_does_not_answer_the_next_approval(engine, start, restarts):
    @workflow
    async def asks(names: list[str]) -> None:
        for name in names:
            await wait_for_approval(name)
            if restarts and names[1:]:
                await restart(names=names[1:])

    run = start(asks(["quote", "payout"]))
    for _ in range(2):
        engine.approve(run, actor="lead", idempotency_key="click-1")
        engine.run_until_idle()
        assert engine.workflow_status(run).waiting_for == ["payout"]
    for _ in range(2):
        engine.approve(run, actor="lead", idempotency_key="click-2")
        engine.run_until_idle()
        assert engine.workflow_status(run).status == "completed"


def test_a_signal_sent_early_cannot_decide_an_approval(engine):
    @workflow
    async def asks() -> None:
        await wait_for_approval("ok")

    run = engine.dispatch(asks())
    engine.signal(run, "ok", {"approved": True}, actor="anyone")
    engine.run_until_idle()
    assert engine.workflow_status(run).status == "waiting_for_signal"
    engine.approve(run, actor="lead")
    engine.run_until_idle()
    assert engine.workflow_status(run).status == "completed"


def test_a_retry_begins_a_wait_that_timed_out_afresh(engine, start, clock):
    @workflow
    async def waits() -> int:
        return await wait_for_signal("go", timeout=5)

    run = start(waits())
    clock.advance(seconds=5)
    engine.run_until_idle()
    engine.retry_workflow(run)
    engine.run_until_idle()
    engine.signal(run, "go", 3)
    engine.run_until_idle()
    assert engine.result(run) == 3


def test_time_and_ids_are_stable_across_replays(engine, start, clock):
    seen = []

    @workflow
    async def draws() -> None:
        seen.append((now(), new_id(), new_id()))
        publish(stage="waiting")
        await sleep(10)

    run = start(draws())
    assert engine.workflow_status(run).state == {"stage": "waiting"}
    clock.advance(seconds=10)
    engine.run_until_idle()
    assert seen[0] == seen[1]
    assert seen[0][1] != seen[0][2]


def test_each_kind_can_be_the_child_of_the_other(engine, start, world):
    built = Workflow("built").run_workflow(book, "paid")

    @workflow
    async def outer() -> object:
        return (await run_workflow(built, {"customer": "ada"}))["paid"]["id"]

    run = start(outer())
    assert engine.result(run) == "ada"
    engine.cancel_workflow(run, force=True)
    engine.run_until_idle()
    assert world.log[3:] == ["refund 250", "undo car", "undo room"]


def test_a_failed_child_raises_and_an_awaited_run_gives_its_result(engine, start, world):
    @workflow
    async def parent(other: str) -> list[object]:
        try:
            await book("bob", 9)
        except ChildFailed as failure:
            return [failure.caused_by(PermanentError), (await wait_for_workflow(other, Charge)).id]
        return []

    world.refuse("charge 9")
    assert engine.run(parent(str(start(book("ada"))))) == [True, "ada"]


def test_a_workflow_can_be_its_own_child_to_a_limit(engine):
    @workflow
    async def depth(left: int) -> int:
        return 1 + await depth(left - 1) if left else 0

    assert engine.run(depth(3)) == 3
    with pytest.raises(WorkflowFailed, match="nested 100 deep"):
        engine.run(depth(101))


def test_a_run_that_stays_is_not_replayed_and_one_that_waits_is_let_go(engine, start, world):
    notes = []

    @workflow
    async def long() -> None:
        notes.append("entered")
        try:
            for number in range(50):
                await hold(str(number))
            await wait_for_signal("go")
        finally:
            notes.append("ended")
            await hold("cleanup")

    gc.disable()
    try:
        run = start(long())
        assert notes == ["entered", "ended"]
    finally:
        gc.enable()
    engine.cancel_workflow(run)
    engine.run_until_idle()
    assert "cleanup" not in world.log


def test_mistakes_in_declaring_and_calling_name_their_remedy(engine):
    with pytest.raises(SagafoldError, match=r"test_calls.py:\d+: .* call hold.fn\(\)"):
        hold("room")
    with pytest.raises(DefinitionError, match="async def"):
        workflow(lambda: None)
    with pytest.raises(DefinitionError, match=r"is called with \(result, x\)"):
        step(name="x")(lambda x: None).undo(lambda: None)
    other = step(name="hold")(lambda: None)

    @workflow
    async def confused() -> None:
        await hold("room")
        await other()

    with pytest.raises(DefinitionError, match=r"two steps .* name="):
        engine.dispatch(confused())


def test_a_childs_failure_needs_attention_only_if_it_escapes_the_parent(engine, start, world):
    @workflow
    async def child() -> None:
        await hold("room")

    @workflow
    async def parent(catches: bool) -> None:
        with suppress(*[ChildFailed] * catches):
            await child()

    world.refuse("room")
    _, failed = start(parent(True)), start(parent(False))
    assert [each.workflow_id for each in engine.list_workflows(needs_attention=True)] == [failed]


def test_statistics_count_calls_under_their_step_and_no_total_is_claimed(engine, start, world):
    @workflow
    async def many() -> None:
        await gather(hold("a"), hold("b"))
        await hold("c")

    run = start(many())
    assert [(each.step, each.completed) for each in engine.step_statistics()] == [("hold", 3)]
    assert engine.workflow_status(run).total_steps == engine.list_workflows()[0].total_steps == 0


@pytest.mark.parametrize("refusal", ["a repeated key", "a hold"])
def test_a_body_whose_first_commit_is_refused_ends_inside_its_workflow(engine, world, refusal):
    entered, ended = [], []

    @workflow
    async def tidy() -> None:
        entered.append(now())
        try:
            await hold("room")
        finally:
            ended.append(now())

    engine.run(tidy(), idempotency_key="k")
    if refusal == "a hold":
        engine.hold("other")
    gc.disable()
    try:
        engine.run(tidy(), idempotency_key="other" if refusal == "a hold" else "k")
        assert ended == entered
    finally:
        gc.enable()

"""The testing kit, given workflows that are plain functions."""

import random
import time
from datetime import date, datetime
from uuid import uuid4

import pytest
from hypothesis import given as for_all
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import run_state_machine_as_test

from sagafold import (
    DefinitionError,
    PermanentError,
    Rejected,
    StepFailed,
    WaitTimedOut,
    Workflow,
    changed,
    context,
    first,
    gather,
    new_id,
    now,
    publish,
    sleep,
    step,
    undo_on_error,
    wait_for_approval,
    wait_for_signal,
    workflow,
)
from sagafold.testing import (
    Completed,
    Failed,
    InTurn,
    SagaViolation,
    Simulation,
    assert_steps,
    assert_undos,
    check_histories,
    check_saga,
    fail_handler,
    given,
    replace_handler,
)
from sagafold.testing.machine import SagaMachine
from sagafold.testing.strategies import fault_plans
from tests.support.sizes import sized

held = {}
FULL = {"ritz"}


def observe():
    return sorted(held.values())


SCENARIOS = sized(40, 120)


def check(*call, scenarios=SCENARIOS, **options):
    return check_saga(*call, reset=held.clear, observe=observe, scenarios=scenarios, **options)


def report_on(*call, **options):
    with pytest.raises(SagaViolation) as found:
        check(*call, **options)
    return str(found.value)


@step
def hold(what: str, *, nights: int = 1) -> str:
    if what in FULL:
        raise PermanentError(f"{what} is full")
    held[context().idempotency_key] = what
    return context().idempotency_key


@hold.undo(if_uncertain=True)
def release(made: str | None, what: str, *, nights: int = 1) -> None:
    held.pop(context().step_idempotency_key, None)


@step(pure=True)
def look(at: object = None) -> None:
    pass


@workflow(compensate_on_failure=True)
async def trip(hotels: list[str]) -> str:
    for hotel in hotels:
        try:
            async with undo_on_error():
                await gather(hold(hotel), hold(f"car at {hotel}"))
                break
        except StepFailed:
            continue
    else:
        raise PermanentError("nothing is free")
    await wait_for_signal("confirmed", timeout=60)
    await hold("flight")
    return hotel


CONFIRMED = {"signals": {"confirmed": {}}}


@pytest.mark.parametrize("call", [(trip(["ritz", "inn"]),), (trip, {"hotels": ["ritz"]})])
@pytest.mark.usefixtures("some_faults")
def test_a_sound_function_passes_as_a_call_or_with_arguments_by_name(call):
    checked = check(*call, **CONFIRMED)
    assert checked.scenarios > 30 and checked.never_ran == []


@pytest.mark.usefixtures("some_faults")
def test_calls_can_be_drawn_from_a_strategy():
    calls = st.lists(st.sampled_from(["inn", "ritz"]), max_size=2).map(trip)
    assert check(trip, calls, inputs=3, scenarios=3, **CONFIRMED).inputs == 3


@pytest.mark.usefixtures("some_faults")
def test_races_approvals_loops_and_children_pass():
    @workflow
    async def extras(what: str) -> None:
        await hold(what)

    async def later():
        await sleep(5)
        return await hold("train")

    @workflow(compensate_on_failure=True)
    async def journey() -> None:
        await first(hold("bus"), hold("taxi"), later())
        while await wait_for_signal("more"):
            await extras("snack")
        try:
            await gather(wait_for_approval("boss", timeout=60), wait_for_signal("paid"))
        except (Rejected, WaitTimedOut):
            await hold("consolation")
        await look([now(), new_id()])

    check(journey(), signals={"more": InTurn(True, False), "paid": {}})


def test_a_step_that_is_not_idempotent_is_found_and_replayed():
    careless = replace_handler(trip, hold, lambda what, nights: held.setdefault(str(uuid4()), what))
    with pytest.raises(SagaViolation) as found:
        check(careless(["inn"]), **CONFIRMED)
    assert "on the input {'hotels': ['inn']}" in str(found.value)
    assert report_on(careless(["inn"]), replay=found.value.faults, **CONFIRMED) == str(found.value)


def test_an_undo_that_does_nothing_is_found_in_a_function_that_is_a_builders_child():
    parent = Workflow("parent").run_workflow(trip)
    idle = replace_handler(parent, "undo hold", lambda made, what, nights: None)
    assert "the world is not as it began" in report_on(idle, {"hotels": ["inn"]}, **CONFIRMED)


def test_a_second_room_that_a_fallback_leaves_held_breaks_an_invariant():
    @workflow(compensate_on_failure=True)
    async def forgetful() -> None:
        try:
            await gather(hold("car"), hold("inn"))
        except StepFailed:
            await gather(hold("car"), hold("hut"))

    def one_car(world):
        return world.count("car") <= 1

    assert "one_car did not hold" in report_on(forgetful(), invariants=[one_car])


@pytest.mark.usefixtures("some_faults")
def test_what_comes_after_a_pivot_may_stay():
    @step
    def notify(what: str) -> None:
        held[context().idempotency_key] = what

    ship = step(name="ship", pivot=True)(notify.fn)

    @workflow
    async def order(early: bool) -> None:
        if early:
            await notify("soon")
        await ship("parcel")
        await notify("sent")

    check(order(False))
    assert "have no undo: notify" in report_on(order(True))


@pytest.mark.parametrize(
    ("chance", "says"),
    [
        (lambda: date.today(), "the body reads the clock"),
        (lambda: datetime.now().year, "the body reads the clock"),
        (lambda: time.time() > 0, "the body reads the clock"),
        (lambda: random.random() < 2, "the body draws a random number"),
        (lambda: random.choice("a"), "the body draws a random number"),
        (lambda: uuid4(), "calls look with another at"),
        (lambda: held.update({len(held): "x"}), "the body itself changes the world"),
    ],
)
def test_a_body_that_depends_on_more_than_its_history_is_found(chance, says):
    @workflow
    async def fickle() -> None:
        await hold("inn")
        await look(chance())

    report = report_on(fickle())
    assert says in report and "no fault at all" in report and "use now() and new_id()" in report


def test_a_result_or_a_published_value_that_differs_in_a_replay_is_found():
    @workflow
    async def fickle(publishes: bool) -> str:
        publish(token=uuid4() if publishes else None)
        return "" if publishes else str(uuid4())

    assert "returns another result" in report_on(fickle(False))
    assert "publishes another token" in report_on(fickle(True))


def test_a_seeded_generator_is_no_chance():
    @workflow
    async def steady() -> None:
        await look(random.Random(new_id().int).random())

    check(steady())


def test_a_bug_on_a_path_that_only_a_failure_takes_is_found():
    @workflow
    async def clumsy() -> None:
        try:
            await hold("inn")
        except StepFailed as failure:
            await look(failure.reason)

    report = report_on(clumsy())
    assert "the body raised AttributeError" in report and "('fail', 'hold')" in report


def test_a_step_that_changes_its_argument_is_found():
    @step
    def add(items: list[int]) -> None:
        items.append(1)

    @workflow
    async def counting() -> None:
        await add([])

    assert "add changes its argument at 'items'" in report_on(counting())


def test_a_simulation_traps_a_step_by_its_name_or_by_one_call(sagafold_simulation):
    sim = sagafold_simulation
    run = sim.dispatch(trip(["inn", "hut"]))
    sim.fail("gather[0]/hold")
    sim.crash_at("undo hold")
    sim.elapse(30)
    sim.engine.signal(run, "confirmed")
    sim.settle()
    assert sim.engine.result(run) == "hut"
    assert_undos(sim.engine, run, ["gather[1]/hold"])
    second = {"gather#2[0]/hold", "gather#2[1]/hold"}
    assert_steps(sim.engine, run, ["gather[1]/hold", second, "confirmed", "hold"])
    assert [attempt.lost for attempt in sim.history if attempt.kind == "undo"] == [True, False]


def test_a_replacement_takes_the_steps_own_arguments_and_leaves_the_original(sagafold_engine):
    @workflow
    async def stay() -> str:
        return await hold("inn", nights=2)

    async def fake(what, nights):
        return f"{nights} at {what}"

    assert sagafold_engine.run(replace_handler(stay, "hold", fake)()) == "2 at inn"
    with Simulation() as sim:
        run = sim.dispatch(fail_handler(stay, hold)())
        sim.settle()
        assert "hold was made to fail" in sim.engine.workflow_status(run).error_message
    with pytest.raises(DefinitionError, match=r"test_functions.py.*called with \(what, nights\)"):
        replace_handler(stay, "hold", lambda state: None)


def test_a_story_gives_a_call_its_result():
    started = given(trip(["inn"]), None, Completed("gather[0]/hold", "room 1"))
    assert started.when(Completed("hold", "car 1")).then("step_completed", "step_started")
    status = started.when(Failed("hold")).then(
        "step_failed", "calls_abandoned", "compensation_started"
    )
    assert status.pending_compensations == ["gather[0]/hold"]


def versions_of_a_stay(change=None, **options):
    @workflow(name="stay", **options)
    async def stay() -> None:
        if change == "first" or (change == "guarded" and changed("look")):
            await look()
        await hold("hut" if change == "argument" else "inn")
        await wait_for_signal("left")
        if change == "last":
            await look()

    return stay


@pytest.fixture
def export():
    with Simulation() as sim:
        run = sim.dispatch(versions_of_a_stay()())
        sim.settle()
        return sim.engine.export_workflow(run)


@pytest.mark.parametrize("change", [None, "last", "guarded"])
def test_histories_pass_code_that_replays_them(export, change):
    check_histories([export], [versions_of_a_stay(change)])


@pytest.mark.parametrize(
    ("code", "says"),
    [
        (versions_of_a_stay("first"), "recorded hold, but there the body now asks for look"),
        (versions_of_a_stay("argument"), "calls hold with another what"),
        (versions_of_a_stay(version=2), "no function 'stay' with version=None"),
    ],
)
def test_histories_fail_code_that_does_not(export, code, says):
    with pytest.raises(AssertionError, match=says):
        check_histories([export], [code])


@settings(max_examples=4, deadline=None, derandomize=True)
@for_all(fault_plans(trip(["inn", "hut"]), reset=held.clear, **CONFIRMED))
def test_fault_plans_are_drawn_for_a_call(faults):
    assert check(trip(["inn", "hut"]), replay=faults, **CONFIRMED).scenarios >= 2


def test_the_state_machine_passes_a_sound_function_and_finds_a_leak():
    class Trips(SagaMachine):
        workflow = trip(["ritz", "inn", "hut"])
        signals = CONFIRMED["signals"]
        reset, observe = staticmethod(held.clear), staticmethod(observe)

    class Leaky(Trips):
        workflow = replace_handler(trip, "undo hold", lambda made, what, nights: None)(["inn"])

    few = settings(max_examples=15, deadline=None, derandomize=True, database=None)
    run_state_machine_as_test(Trips, settings=few)
    with pytest.raises(AssertionError, match="after unwinding every run"):
        run_state_machine_as_test(Leaky, settings=settings(few, phases=["generate"]))


@pytest.mark.filterwarnings("ignore:.*never awaited")
def test_a_helper_that_is_never_awaited_is_found():
    async def helper():
        await look(1)

    @workflow
    async def forgets() -> None:
        helper()
        await look(2)

    with pytest.raises(AssertionError, match=r"test_functions.py:\d+: .*helper' was never awaited"):
        check(forgets())


@pytest.mark.parametrize("ending", ["crash", "reset", "close"])
def test_a_simulated_worker_that_goes_ends_its_bodies_inside_their_workflows(ending):
    ended = []

    @step
    def work() -> None: ...

    @workflow
    async def tidy() -> None:
        try:
            await work()
        finally:
            ended.append(now())

    with Simulation([tidy]) as sim:
        sim.dispatch(tidy())
        sim.poll()
        assert not ended
        getattr(sim, ending)()
        assert len(ended) == 1

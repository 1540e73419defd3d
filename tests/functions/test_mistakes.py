"""Ways of writing a body that would repeat or forget an effect if they were let through."""

import asyncio
import gc
from types import SimpleNamespace
from uuid import UUID

import pytest

from sagafold import (
    DefinitionError,
    Engine,
    Schedule,
    Workflow,
    WorkflowBlocked,
    gather,
    run_workflow,
    sleep,
    step,
    undo_on_error,
    wait_for_signal,
    workflow,
)
from tests.functions.travel import hold


def trouble_of(engine, run):
    (attention,) = engine.workflow_status(run).attention
    assert attention.reason == "code"
    return attention.message


@pytest.mark.parametrize("together", [False, True])
def test_a_call_that_is_awaited_twice_does_not_happen_twice(engine, start, world, together):
    @workflow
    async def twice() -> None:
        room = hold("room")
        await (gather(room, room) if together else room)
        await room

    message = trouble_of(engine, start(twice()))
    assert "test_mistakes.py" in message and "has been awaited already" in message
    assert world.log == ([] if together else ["room"])


def test_a_call_that_was_made_outside_any_body_serves_many_runs(engine, world):
    @workflow
    async def child() -> str:
        return await hold("room")

    constant = child()

    @workflow(steps=[child])
    async def parent() -> str:
        return await constant

    assert [engine.run(parent()), engine.run(parent())] == ["ROOM", "ROOM"]


def test_one_block_cannot_be_entered_again(engine, start, world):
    @workflow
    async def nested() -> None:
        block = undo_on_error()
        async with block:
            await hold("room")
            async with block:
                await hold("car")

    assert "write undo_on_error() for each one" in trouble_of(engine, start(nested()))
    assert world.log == ["room"]


def test_a_generator_is_refused_as_a_step_and_as_an_undo():
    def lazy(result=None):
        yield

    for declare in (step, step(name="eager")(lambda: None).undo):
        with pytest.raises(DefinitionError, match=r"test_mistakes.py:\d+: lazy is a generator"):
            declare(lazy)


def provider(name, log):
    @step
    def pay(cents: int) -> None:
        log.append(name)

    @pay.undo
    def pay_back(result: None, cents: int) -> None:
        log.append(f"undo {name}")

    return pay


def test_two_steps_from_one_factory_need_two_names(engine):
    card, bank = provider("card", []), provider("bank", [])

    @workflow
    async def split() -> None:
        await gather(card(1), bank(1))

    with pytest.raises(DefinitionError, match="two steps of 'split' are named 'pay'"):
        engine.dispatch(split())


def test_an_undo_is_not_guessed_among_steps_of_one_name(engine, start):
    log = []
    providers = SimpleNamespace(card=provider("card", log), bank=provider("bank", log))

    def build():
        @workflow
        async def pays(how: str) -> None:
            await getattr(providers, how)(1)
            await wait_for_signal("never")

        return pays

    run = start(build()("card"))
    engine.register(build())
    engine.cancel_workflow(run)
    engine.run_until_idle()
    assert log == ["card"]
    del providers.bank
    gc.collect()
    engine.register(build())
    engine.run_until_idle()
    assert log == ["card", "undo card"]


def test_nothing_that_holds_one_runs_values_is_declared_in_a_body(engine, start):
    @workflow
    async def with_step(n: int) -> None:
        await step(name="inner")(lambda: n)()

    @workflow
    async def with_builder(n: int) -> dict:
        return await run_workflow(Workflow("inner").then(lambda state: {"n": n}, name="give"))

    assert "declare it outside" in trouble_of(engine, start(with_step(1)))
    assert engine.run(with_builder(1)) == {"n": 1}
    assert "two different workflows" in trouble_of(engine, start(with_builder(2)))


def test_a_method_is_a_step_only_once_it_is_bound():
    with pytest.raises(DefinitionError, match=r"step\(service.pay\)"):

        class Service:
            @step
            def pay(self, cents: int) -> None: ...


def test_a_body_cannot_dispatch_or_steer(engine, start):
    @workflow
    async def dispatches() -> None:
        engine.dispatch("cancels", {"run": "none"})

    @workflow
    async def cancels(run: str) -> None:
        engine.cancel_workflow(run)

    first = start(dispatches())
    assert "would dispatch again; do that in a @step" in trouble_of(engine, first)
    assert "would cancel again" in trouble_of(engine, start(cancels(str(first))))
    assert [each.status for each in engine.list_workflows()] == ["running", "running"]


async def returns_it():
    return hold("room")


async def uses_it():
    return hold("room").lower()


async def passes_it():
    return await hold(hold("room"))


async def leaves_a_generator():
    async def rooms():
        try:
            yield
        finally:
            await hold("room")

    async for _ in rooms():
        return "left"


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("helper", [returns_it, uses_it, passes_it, leaves_a_generator])
def test_a_missing_await_is_named_whatever_comes_of_it(engine, start, world, helper):
    @workflow
    async def forgets() -> str:
        return await helper()

    assert "write `await hold(...)`" in trouble_of(engine, start(forgets()))
    assert world.log == []


def test_run_raises_for_a_bug_that_only_other_code_can_cure(engine, world):
    def build(pause):
        @workflow
        async def child() -> None:
            await gather(hold("room"), pause(0))

        @workflow
        async def parent() -> None:
            await child()

        return parent

    buggy = build(asyncio.sleep)
    for _ in range(2):
        with pytest.raises(WorkflowBlocked, match=r"test_mistakes.py:\d+: .* into a @step") as got:
            engine.run(buggy(), timeout=20)
    engine.register(build(sleep))
    engine.run_until_idle()
    assert engine.workflow_status(got.value.workflow_id).status == "completed"


def test_an_interrupt_is_no_bug_in_the_body_that_it_reaches(engine):
    interrupts = [KeyboardInterrupt]

    @workflow
    async def slow() -> str:
        if interrupts:
            raise interrupts.pop()
        return "done"

    with pytest.raises(KeyboardInterrupt):
        engine.run(slow(), idempotency_key="once", timeout=20)
    assert engine.run(slow(), idempotency_key="once", timeout=20) == "done"


@pytest.mark.parametrize(
    ("call", "words"),
    [
        (lambda engine: engine.cancel_workflows(name="meddles"), "cancel"),
        (lambda engine: engine.hold("meddles"), "hold"),
        (lambda engine: engine.release("meddles"), "release"),
        (lambda engine: engine.trigger_schedule("hourly"), "change a schedule"),
        (lambda engine: engine.signal(UUID(int=1), "go", connection=object()), "signal"),
    ],
    ids=["bulk", "hold", "release", "schedule", "connection"],
)
def test_a_body_cannot_steer_in_any_other_way(call, words):
    @workflow
    async def meddles() -> None:
        call(engine)

    hourly = Schedule("hourly", meddles, every=3600)
    with Engine("memory://", schedules=[hourly]) as engine:
        with pytest.raises(WorkflowBlocked, match=f"would {words} again; do that in a @step"):
            engine.run(meddles(), timeout=5)
        assert (len(engine.list_workflows()), engine.audit()) == (1, [])

import asyncio
import inspect
import sqlite3
import threading

import pytest

import sagafold
from sagafold import AsyncEngine, Engine, Workflow, context


def test_every_engine_call_has_an_awaitable_face():
    calls = {n for n, member in inspect.getmembers(Engine, callable) if not n.startswith("_")}
    awaitable = {
        name
        for name, member in inspect.getmembers(AsyncEngine)
        if inspect.iscoroutinefunction(member) or inspect.isasyncgenfunction(member)
    }
    assert calls - awaitable == set()


def test_steps_undos_and_on_cancel_run_on_the_hosts_loop(url):
    ran = []

    def noting(label):
        async def note(state):
            await asyncio.sleep(0)
            ran.append((label, context().step, asyncio.get_running_loop()))

        return note

    flow = (
        Workflow("w")
        .then(noting("step"))
        .compensate_with(noting("undo"))
        .then(lambda state: noting("lambda")(state), name="wrapped")
        .wait_for_signal("never")
        .on_cancel(noting("hook"))
    )

    async def main():
        async with await AsyncEngine.open(url, [flow]) as engine:
            workflow_id = await engine.dispatch(flow)
            await engine.run_until_idle()
            await engine.start()
            await engine.cancel_workflow(workflow_id)
            with pytest.raises(sagafold.WorkflowCancelled):
                await engine.result(workflow_id, timeout=30)
        return asyncio.get_running_loop()

    loop = asyncio.run(main())
    assert ran == [
        ("step", "note", loop),
        ("lambda", "wrapped", loop),
        ("undo", "note", loop),
        ("hook", "on_cancel", loop),
    ]


def test_coroutine_handlers_work_without_a_host_loop(open_engine):
    async def double(state, item):
        await asyncio.sleep(0)
        return item * 2

    flow = Workflow("w").for_each("items", double, "out")
    assert open_engine().run(flow, {"items": [1, 2]})["out"] == [2, 4]


@pytest.mark.parametrize("shape", ["runs", "items"])
def test_a_thousand_waiting_coroutines_take_few_threads(open_engine, shape):
    async def main():
        together, threads = asyncio.Barrier(1000), []

        async def meet(state, item=None):
            if await together.wait() == 0:
                threads.append(threading.active_count())

        engine, before = open_engine().aio, threading.active_count()
        if shape == "items":
            await engine.run(Workflow("w").for_each("items", meet), {"items": [0] * 1000})
        else:
            flow = Workflow("w").then(meet)
            await asyncio.gather(*(engine.run(flow) for _ in range(1000)))
        return threads[0] - before

    assert asyncio.run(main()) < 50


def test_the_loop_runs_on_while_the_database_is_locked(sqlite_url, open_engine):
    flow = Workflow("w").then(lambda state: {"ok": True})
    engine = open_engine(sqlite_url).aio
    rival = sqlite3.connect(sqlite_url.removeprefix("sqlite:///"), isolation_level=None)

    async def main():
        rival.execute("BEGIN IMMEDIATE")
        running = asyncio.create_task(engine.run(flow))
        await asyncio.sleep(0.2)
        assert not running.done()
        rival.close()  # Only a loop that is still turning gets here.
        return await running

    assert asyncio.run(main()) == {"ok": True}


def test_cancelling_the_wait_leaves_the_workflow_running(open_engine):
    flow = Workflow("w").wait_for_signal("go")
    engine = open_engine().aio

    async def main():
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(engine.run(flow, idempotency_key="k"), 0.2)
        with pytest.raises(sagafold.ResultTimeout):
            await engine.run(flow, idempotency_key="k", timeout=0.01)
        await engine.signal(sagafold.workflow_id_for("k"), "go", {"n": 1})
        return await engine.run(flow, idempotency_key="k")

    assert asyncio.run(main()) == {"n": 1}


def test_a_handler_whose_loop_shuts_down_runs_again_without_using_an_attempt(open_engine):
    keys = []

    async def main():
        started = asyncio.Event()

        async def slow(state):
            keys.append(context().idempotency_key)
            if len(keys) == 1:
                started.set()
                await asyncio.Event().wait()
            return {"attempt": context().attempt}

        await engine.aio.start()
        workflow_id = await engine.aio.dispatch(Workflow("w").then(slow, max_attempts=1))
        await started.wait()
        return workflow_id

    engine = open_engine()
    assert engine.result(asyncio.run(main()), 30) == {"attempt": 1}
    assert len(set(keys)) == 1


@pytest.mark.parametrize("shape", ["coroutine", "returns_awaitable"])
def test_a_handler_left_on_a_loop_that_closes_runs_again(open_engine, shape):
    """`asyncio.run` does that to one that starts after it has cancelled the loop's tasks."""
    keys, loop = [], asyncio.new_event_loop()

    async def slow(state):
        keys.append(context().idempotency_key)
        if len(keys) == 1:
            loop.stop()
            await asyncio.Event().wait()
        return {"attempt": context().attempt}

    handler = slow if shape == "coroutine" else lambda state: slow(state)
    engine = open_engine()
    loop.run_until_complete(engine.aio.start())
    ids = []
    loop.call_soon(lambda: ids.append(engine.dispatch(Workflow("w").then(handler, max_attempts=1))))
    loop.run_forever()
    loop.close()
    assert engine.result(ids[0], 20) == {"attempt": 1}
    assert keys == [keys[0]] * 2


def test_blocking_the_loop_that_a_handler_needs_is_an_error_not_a_hang(open_engine):
    async def step(state):
        return {"ok": True}

    async def main():
        await engine.aio.start()
        workflow_id = engine.dispatch(Workflow("w").then(step))
        with pytest.raises(sagafold.SagafoldError, match=r"engine\.aio"):
            engine.result(workflow_id)
        return await engine.aio.result(workflow_id)

    engine = open_engine()
    assert asyncio.run(main()) == {"ok": True}


def test_the_log_is_followed_with_async_for(open_engine):
    engine = open_engine().aio

    async def main():
        running = asyncio.create_task(engine.run(Workflow("w").then(lambda state: None)))
        names = []
        async for entry in engine.subscribe():
            names.append(entry.event.NAME)
            if isinstance(entry.event, sagafold.events.WorkflowCompleted):
                break
        await running
        return names

    assert asyncio.run(main()) == [
        "workflow_started",
        "step_started",
        "step_completed",
        "workflow_completed",
    ]


def test_idle_subscribers_hold_no_threads(url):
    async def first_event(engine):
        async for entry in engine.subscribe():
            return entry.event.NAME

    async def main():
        async with await AsyncEngine.open(url) as engine, asyncio.timeout(60):
            subscribers = [asyncio.create_task(first_event(engine)) for _ in range(40)]
            await asyncio.sleep(0.1)
            await engine.dispatch(Workflow("w").delay(1))
            return set(await asyncio.gather(*subscribers))

    assert asyncio.run(main()) == {"workflow_started"}


def test_commands_that_wait_for_the_lock_hold_up_neither_reads_nor_the_hosts_threads(tmp_path):
    async def main():
        async with await AsyncEngine.open(f"sqlite:///{tmp_path}/s.db") as engine:
            workflow = Workflow("w").delay(1)
            other = sqlite3.connect(tmp_path / "s.db", isolation_level=None)
            other.execute("BEGIN IMMEDIATE")
            commands = [asyncio.create_task(engine.dispatch(workflow)) for _ in range(40)]
            await asyncio.sleep(0.1)
            assert len(await engine.list_workflows()) == await asyncio.to_thread(int) == 0
            assert not any(command.done() for command in commands)
            other.close()
            await asyncio.gather(*commands)

    asyncio.run(main())

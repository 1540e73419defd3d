"""Queues, priorities, builds, the list of workers, and the log."""

import logging
import os
import threading

import pytest

from sagafold import Engine, Workflow, WorkflowFailed, restart, step, workflow
from tests.recovery.rig import ABC, work
from tests.support.processes import eventually


def test_a_worker_takes_only_its_queues(durable_url, notes, open_engine):
    client = open_engine(durable_url)
    parent = Workflow("parent").run_workflow(ABC)
    mail = client.dispatch(parent, notes.state, queue="mail")
    others = [client.dispatch(parent, notes.state, queue=queue) for queue in ("video", "default")]

    open_engine(durable_url, [parent], queues=["mail", "sms"]).run_until_idle()

    assert client.workflow_status(mail).status == "completed"
    assert [client.workflow_status(other).version for other in others] == [1, 1]
    open_engine(durable_url, [parent]).run_until_idle()
    assert {client.workflow_status(other).status for other in others} == {"completed"}


def test_higher_priorities_go_first_and_equal_ones_in_order_of_dispatch(url, open_engine):
    engine, order = open_engine(url, concurrency=1), []
    workflows = [Workflow(name).then(lambda state: order.append(state["n"])) for name in "xy"]
    for n, priority in enumerate([0, -1, 5, 0, 5, 9]):
        engine.dispatch(workflows[n % 2], {"n": n}, priority=priority)

    engine.run_until_idle()

    assert order == [5, 2, 4, 0, 3, 1]


def test_concurrency_is_reached_and_never_passed_whatever_becomes_of_the_handlers(url, open_engine):
    engine, together = open_engine(url, concurrency=3), threading.Barrier(3)
    running, most = [], []

    def fail(state):
        raise OSError

    def meet(state, item):
        running.append(item)
        most.append(len(running))
        together.wait(30)
        running.remove(item)

    for number in range(9):
        workflow_id = engine.dispatch(Workflow("failing").then(fail, backoff=0))
        if number % 2:
            engine.cancel_workflow(workflow_id)
    engine.run_until_idle()
    engine.run(Workflow("meeting").for_each("items", meet, max_attempts=1), {"items": [*range(12)]})

    assert max(most) == 3


def test_each_execution_records_the_build_that_ran_it(durable_url, notes, open_engine):
    old, new = (open_engine(durable_url, [ABC], build=build) for build in ("v1", "v2"))
    workflow_id = old.dispatch(ABC, notes.state)
    old.run_until_idle()
    new.rewind_workflow(workflow_id, "b", compensate=True)
    new.run_until_idle()

    timeline = new.workflow_timeline(workflow_id)
    starts = [e for e in timeline if e.event in ("step_started", "compensation_started")]
    assert [(e.step, e.record.build) for e in starts] == [
        *[("a", "v1"), ("b", "v1"), ("c", "v1")],
        *[("c", "v2"), ("c", "v2")],
    ]


def test_workers_lists_the_live_ones_in_any_process(durable_url, processes, notes, open_engine):
    engine = open_engine(durable_url)
    assert engine.workers() == []
    notes.hold("a")
    engine.dispatch(ABC, notes.state, queue="mail")
    process = processes.start(work, durable_url, build="v7", queues=["mail"], concurrency=3)
    notes.await_calls("a")

    (worker,) = eventually(engine.workers)
    assert (worker.pid, worker.host) == (process.pid, os.uname().nodename)
    assert (worker.build, worker.queues, worker.concurrency, worker.runs) == ("v7", ["mail"], 3, 1)
    assert "a" in worker.handlers["abc"]
    process.kill()
    eventually(lambda: engine.workers() == [])


def test_every_log_record_carries_the_workflow_id_and_the_step(engine, caplog):
    def charge(state):
        raise OSError("no route")

    caplog.set_level(logging.DEBUG, "sagafold")
    flow = Workflow("w").then(lambda state: None, name="reserve").then(charge, max_attempts=1)
    with pytest.raises(WorkflowFailed) as failed:
        engine.run(flow, {"card": "4242-private"})

    records = [record for record in caplog.records if record.name == "sagafold"]
    assert {record.workflow_id for record in records} == {str(failed.value.workflow_id)}
    assert {record.step for record in records if "step_completed" in record.message} == {"reserve"}
    assert {record.step for record in records if record.levelno == logging.WARNING} == {"charge"}
    assert [record.step for record in records if record.exc_info] == ["charge"]
    assert "4242-private" not in caplog.text


def test_workers_that_ended_without_closing_do_not_pile_up(durable_url, open_engine, processes):
    assert processes.run(run_one_and_vanish, durable_url) == 0
    engine = open_engine(durable_url)
    eventually(lambda: not engine.workers())
    engine.run(Workflow("w").then(lambda state: None))
    assert engine.parts.store.query("SELECT id FROM {workers}") == [(engine.workers()[0].id,)]


def run_one_and_vanish(url):
    Engine(url, lease_seconds=0.2).run(Workflow("w").then(lambda state: None))


def test_work_that_no_live_worker_can_do_is_logged_at_once_and_one_time(
    durable_url, notes, open_engine, caplog
):
    open_engine(durable_url).dispatch(ABC, notes.state)
    lacking = open_engine(durable_url)
    for _ in range(3):
        lacking.run_until_idle()

    (said,) = [record.message for record in caplog.records if record.levelno >= logging.WARNING]
    assert "runs of 'abc' on the queue 'default' wait for 'a', which no live worker has" in said


@pytest.mark.parametrize(("queue", "warnings"), [("default", 0), ("mail", 1)])
def test_work_is_served_if_another_worker_on_its_queue_has_the_code(
    sqlite_url, notes, open_engine, caplog, queue, warnings
):
    busy = open_engine(sqlite_url, [ABC], concurrency=1, queues=[queue])
    notes.hold("a")
    busy.dispatch(ABC, notes.state, queue=queue)
    busy.start()
    notes.await_calls("a")
    busy.dispatch(ABC, notes.state)

    open_engine(sqlite_url).run_until_idle()
    notes.release("a")

    assert caplog.text.count("no live worker") == warnings


def test_the_log_names_the_same_step_for_an_event_as_the_timeline(engine, caplog):
    def check(state):
        raise ValueError("no answer")

    caplog.set_level(logging.DEBUG, "sagafold")
    quick = Workflow("w").then(lambda state: None, name="charge")

    @step
    def charge() -> None: ...

    @step
    def reserve() -> None: ...

    @workflow
    async def paying(is_reserved: bool = False) -> None:
        if not is_reserved:
            await reserve()
            await restart(is_reserved=True)
        await charge()

    looping = Workflow("loop").repeat_until(lambda state: None, check, max_passes=2).delay(1)
    runs = [engine.dispatch(flow) for flow in (quick, paying(), looping)]
    engine.run_until_idle()
    engine.cancel_workflow(runs[2])
    engine.run_until_idle()
    for run in runs:
        named = [(entry.event, entry.step) for entry in engine.workflow_timeline(run)]
        records = [record for record in caplog.records if record.workflow_id == str(run)]
        logged = [(record.message.split()[2], record.step) for record in records]
        assert [each for each in logged if each[0] in dict(named)] == [
            (event, name and name.partition("#")[0]) for event, name in named
        ]

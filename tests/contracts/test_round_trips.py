"""What each call costs across a network, counted on the wire."""

import threading
import time

import pytest

from sagafold import NewRun, PermanentError, Workflow
from tests.support.link import Link


def step(state):
    return {"n": state.get("n", 0) + 1}


def fail(state):
    raise PermanentError("no")


def steps(name, count):
    workflow = Workflow(name)
    for number in range(count):
        workflow = workflow.then(step, name=f"step {number}")
    return workflow


plain, long = steps("plain", 1), steps("long", 110)
parent = Workflow("parent").run_workflow(plain)
waiting = Workflow("waiting").wait_for_signal("go")
wide = Workflow("wide").for_each("items", lambda s, item: item, name="each").wait_for_signal("go")
failing = Workflow("failing").run_workflow(plain).then(fail)
gathering = Workflow("gathering").wait_for_workflows("ids", result_key="all")
WORKFLOWS = [plain, long, parent, waiting, wide, failing, gathering]


@pytest.fixture
def link(postgres_url):
    with Link(postgres_url) as opened:
        yield opened


@pytest.fixture
def engine(link, open_engine):
    """With one connection, since opening another would be counted."""
    return open_engine(link.url, WORKFLOWS, lease_seconds=3600, pool_size=1)


@pytest.fixture
def trips(link):
    def count(call, *arguments, **options):
        before = link.round_trips
        call(*arguments, **options)
        return link.round_trips - before

    return count


def usual(trips, call, arguments):
    """A connection's first uses of a statement also prepare it."""
    return max([trips(call, argument) for argument in arguments][3:])


def started(engine, workflow, count, state=None):
    return engine.dispatch_many(NewRun(workflow, state) for _ in range(count))


def test_a_dispatch_takes_one(engine, trips):
    assert usual(trips, engine.dispatch, [plain] * 8) == 1


@pytest.mark.parametrize("workflow", [waiting, wide], ids=["short", "with a snapshot"])
def test_a_status_takes_one_and_a_command_two(engine, link, open_engine, trips, workflow):
    runs = started(engine, workflow, 5, {"items": list(range(520))})
    engine.run_until_idle()
    operator = open_engine(link.url, WORKFLOWS)
    engine.close()
    assert usual(trips, operator.workflow_status, runs) == 1
    assert usual(trips, lambda run: operator.signal(run, "go"), runs) == 2
    assert usual(trips, operator.pause_workflow, runs) == 2
    assert usual(trips, operator.cancel_workflow, runs) == 2


def test_a_step_takes_one(engine, trips):
    engine.run(long)
    began = time.monotonic()
    count = trips(engine.run, long)
    # The worker looks at the queue up to 20 times a second.
    polls = 20 * (time.monotonic() - began)
    assert 1 + 110 <= count <= 1 + 110 + 10 + polls


def test_a_run_takes_none_but_its_commits(engine, trips):
    # A look at the queue falls into some of them.
    assert min(trips(engine.run, plain) for _ in range(20)) == 2


def test_a_bulk_repair_takes_a_few_for_each_hundred_runs(engine, trips):
    started(engine, failing, 300)
    engine.run_until_idle()
    assert trips(engine.cancel_workflows, name="failing") < 90
    assert len(engine.list_workflows(name="failing", status="cancelled", limit=400)) == 300


def test_children_are_started_and_taken_in_together(engine, trips):
    started(engine, plain, 300)
    alone = trips(engine.run_until_idle)
    parents = started(engine, parent, 300)
    assert trips(engine.run_until_idle) < min(5 * alone, 450)
    assert engine.result(parents[-1], timeout=0) == {"n": 1}


def test_a_wait_for_many_runs_reads_them_together(engine, trips):
    targets = started(engine, plain, 2000)
    engine.run_until_idle()
    run = engine.dispatch(gathering, {"ids": targets})
    assert trips(engine.run_until_idle) < 25
    assert len(engine.result(run, timeout=0)["all"]) == 2000


def test_a_worker_with_no_room_does_not_look_at_the_queue_for_every_piece_of_news(
    link, open_engine, trips
):
    began, ended = threading.Event(), threading.Event()
    slow = Workflow("slow").then(
        lambda state: began.set() or {"ended": ended.wait(30)}, name="wait"
    )
    engine = open_engine(link.url, [slow], concurrency=1, lease_seconds=3600, pool_size=1)
    engine.start()
    engine.dispatch(slow)
    assert began.wait(30)

    def burst():
        for _ in range(100):
            engine.parts.worker.hear_news()
            time.sleep(0.002)

    since = time.monotonic()
    count = trips(burst)
    ended.set()
    assert 1 <= count <= 10 + 25 * (time.monotonic() - since)

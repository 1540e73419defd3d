"""A long function goes on from where it was, unless someone else has moved it meanwhile."""

import subprocess
import sys

import pytest

from sagafold import Limit, gather, now, sleep, step, wait_for_signal, workflow
from sagafold.domain.steps import delay
from sagafold.testing import ManualClock

passes, closed = [], []


@pytest.fixture(autouse=True)
def _afresh():
    passes.clear()
    closed.clear()


@step
def add(n: int, more: int) -> int:
    return n + more


@step(limit=Limit("one a second", per_second=1))
def add_slowly(n: int) -> int:
    return n + 1


@workflow
async def child(n: int) -> int:
    return n + 1


@workflow
async def parent(children: int) -> int:
    passes.append("parent")
    n = 0
    for _ in range(children):
        n = await child(n)
    return n


@workflow
async def limited(steps: int) -> int:
    passes.append("limited")
    n = 0
    for _ in range(steps):
        n = await add_slowly(n)
    return n


@workflow
async def summing(signals: int) -> int:
    passes.append("summing")
    total = 0
    try:
        for _ in range(signals):
            total = await add(total, await wait_for_signal("more"))
    finally:
        closed.append(now())
    return total


@workflow
async def sleeping(seconds: list[int]) -> list[int]:
    passes.append("sleeping")
    woken = []

    async def nap(length):
        await sleep(length)
        woken.append(await add(length, 0))

    await gather(*map(nap, seconds), concurrency=len(seconds))
    return woken


def send(engine, run, amounts):
    for amount in amounts:
        engine.signal(run, "more", amount)
        engine.run_until_idle()


def tick(engine, seconds):
    engine.run_until_idle()
    for _ in range(seconds):
        engine.clock.advance(1)
        engine.run_until_idle()


def test_a_parent_is_not_replayed_for_each_child(open_engine):
    assert open_engine().run(parent(60)) == 60
    assert len(passes) <= 17


def test_a_function_is_not_replayed_for_each_share_of_a_limit(open_engine):
    engine = open_engine(clock=ManualClock())
    run = engine.dispatch(limited(60))
    tick(engine, 60)
    assert engine.result(run, timeout=0) == 60
    assert len(passes) <= 17


def test_many_sleeps_end_in_order_and_each_is_looked_at_a_few_times(open_engine, monkeypatch):
    looks, due = [], delay.due
    monkeypatch.setattr(delay, "due", lambda *given: looks.append(1) or due(*given))
    engine, seconds = open_engine(clock=ManualClock()), [1 + n * 37 % 60 for n in range(60)]
    run = engine.dispatch(sleeping(seconds))
    tick(engine, 60)
    assert engine.result(run, timeout=0) == sorted(seconds)
    assert len(passes) == 2 and 60 <= len(looks) < 10 * 60


def test_a_function_that_another_worker_has_moved_is_replayed(durable_url, open_engine):
    one, other = (open_engine(durable_url, [summing]) for _ in range(2))
    run = one.dispatch(summing(24))
    send(one, run, range(20))
    send(other, run, [100])
    passes.clear()
    send(one, run, [200, 300, 400])
    assert one.result(run, timeout=0) == sum(range(20)) + 1000
    assert len(passes) == 1


def test_a_resting_function_sees_a_rewind(open_engine):
    engine = open_engine()
    run = engine.dispatch(summing(21))
    send(engine, run, [1] * 20)
    engine.rewind_workflow(run, "add#20", result=500)
    send(engine, run, [7])
    assert engine.result(run, timeout=0) == 507


def test_only_a_few_bodies_are_kept_and_closing_the_engine_ends_them(open_engine):
    engine = open_engine()
    for _ in range(20):
        run = engine.dispatch(summing(10))
        for _ in range(8):
            engine.signal(run, "more", 1)
        engine.run_until_idle()
        send(engine, run, [1])
    assert len(passes) - len(closed) == 16
    engine.close()
    assert len(passes) == len(closed)


_NEVER_CLOSED = """
from sagafold import Engine, now, wait_for_signal, workflow

@workflow
async def waiting() -> None:
    try:
        while True:
            await wait_for_signal("go")
    finally:
        print("ended in", type(now()).__name__)

engine = Engine("memory://")
run = engine.dispatch(waiting())
for _ in range(20):
    engine.signal(run, "go")
    engine.run_until_idle()
print("exiting")
"""


def test_a_body_that_is_still_kept_at_exit_ends_inside_its_workflow():
    ended = subprocess.run([sys.executable, "-c", _NEVER_CLOSED], capture_output=True, text=True)
    assert ended.stdout.endswith("exiting\nended in datetime\n") and not ended.stderr

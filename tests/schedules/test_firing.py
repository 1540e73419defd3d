import asyncio
import time
from collections import Counter
from datetime import UTC, date, datetime, timedelta
from itertools import pairwise
from random import Random
from zoneinfo import ZoneInfo

import pytest

from sagafold import (
    CommandRefused,
    Engine,
    InvalidArgument,
    Schedule,
    Workflow,
    context,
    step,
    workflow,
    workflow_id_for,
)
from sagafold.infrastructure.schedules import ScheduleStore
from sagafold.testing import ManualClock, Simulation
from tests.support.cli import sagafold
from tests.support.processes import Processes, die, eventually
from tests.support.sizes import sized

START = datetime(2027, 1, 1, 12, tzinfo=UTC)
HOUR = timedelta(hours=1)


def note(state):
    return {"schedule": context().schedule, "tick": context().scheduled_for}


job = Workflow("job").then(note)
slow = Workflow("slow").then(note).wait_for_signal("done")
hourly = Schedule("hourly", job, every=HOUR)


@pytest.fixture
def clock():
    return ManualClock(START)


def states(engine):
    runs = engine.list_workflows(limit=1000)[::-1]
    return [engine.workflow_status(run.workflow_id).state for run in runs]


def hours(engine):
    return [(state["tick"] - START) / HOUR for state in states(engine)]


def outcomes(engine, name="hourly"):
    return [(tick.outcome, tick.count) for tick in engine.schedule_ticks(name)][::-1]


def after(clock, engine, **time):
    clock.advance(**time)
    engine.run_until_idle()


def test_each_tick_after_the_first_registration_starts_one_run(url, open_engine, clock):
    engine = open_engine(url, schedules=[Schedule("hourly", job, "0 * * * *", state={"n": 1})])
    after(clock, engine, minutes=59)
    assert states(engine) == [] and engine.next_timer() == START + HOUR
    after(clock, engine, minutes=2)
    after(clock, engine, minutes=2)
    assert states(engine) == [{"n": 1, "schedule": "hourly", "tick": START + HOUR}]
    [run] = engine.list_workflows(tags={"sagafold.schedule": "hourly"})
    assert run.workflow_id == workflow_id_for("schedule/hourly/2027-01-01T13:00:00+00:00")
    [shown] = engine.schedules()
    assert (shown.last_run, shown.next_tick) == (run.workflow_id, START + 2 * HOUR)
    assert engine.verify().ok


def test_after_downtime_only_the_latest_tick_runs_and_the_rest_are_recorded(
    durable_url, open_engine, clock
):
    open_engine(durable_url, schedules=[hourly]).close()
    clock.advance(hours=5.5)
    engine = open_engine(durable_url, schedules=[hourly])
    engine.run_until_idle()
    assert hours(engine) == [5] and outcomes(engine) == [("missed", 4), ("started", 1)]
    missed = engine.schedule_ticks("hourly")[1]
    assert (missed.at, missed.until) == (START + HOUR, START + 4 * HOUR)


def test_years_of_missed_seconds_are_not_gone_through_one_by_one(open_engine, clock):
    engine = open_engine(schedules=[Schedule("hourly", job, "* * * * * *")])
    after(clock, engine, days=3000)
    assert hours(engine) == [72000] and outcomes(engine) == [("missed", None), ("started", 1)]


@pytest.mark.parametrize(("overlap", "started"), [("skip", [1, 3]), ("allow", [1, 2, 3])])
def test_a_tick_that_would_overlap_is_skipped_unless_allowed(open_engine, clock, overlap, started):
    engine = open_engine(schedules=[Schedule("hourly", slow, every=HOUR, overlap=overlap)])
    after(clock, engine, hours=1)
    after(clock, engine, hours=1)
    engine.signal(engine.schedules()[0].last_run, "done")
    engine.run_until_idle()
    after(clock, engine, hours=1)
    assert hours(engine) == started
    assert (("overlap", 1) in outcomes(engine)) == (overlap == "skip")


def test_only_a_worker_that_declares_a_schedule_fires_it(durable_url, open_engine, clock):
    declaring = open_engine(durable_url, schedules=[hourly])
    other = open_engine(durable_url, [job])
    after(clock, other, hours=1)
    declaring.run(Workflow("aside").delay(0))
    assert other.list_workflows(name="job") == []
    declaring.close()
    assert "no live worker declares it" in sagafold("--db", durable_url, "schedules").out
    worker = open_engine(durable_url, schedules=[hourly])
    worker.start()
    eventually(lambda: other.list_workflows(name="job", status="completed"))
    assert len(other.schedules()[0].workers) == 1


def test_an_old_build_neither_overwrites_a_newer_declaration_nor_lifts_a_pause(
    durable_url, open_engine, clock, caplog
):
    newer = Schedule("hourly", job, every=2 * HOUR, state={"new": True})
    open_engine(durable_url, schedules=[hourly])
    new = open_engine(durable_url, schedules=[newer])
    new.pause_schedule("hourly")
    old = open_engine(durable_url, schedules=[hourly])
    assert [(each.every, each.paused) for each in old.schedules()] == [(2 * HOUR, True)]
    assert "has a newer declaration" in caplog.text
    old.resume_schedule("hourly")
    after(clock, old, hours=2)
    assert states(old) == []
    new.run_until_idle()
    assert [state["new"] for state in states(new)] == [True]
    new.pause_schedule("hourly")
    reverted = open_engine(durable_url, schedules=[hourly], build="3")
    assert [(each.every, each.paused) for each in reverted.schedules()] == [(HOUR, True)]


def test_a_deploy_that_changes_the_timing_keeps_the_tick_that_was_due(
    sqlite_url, open_engine, clock
):
    open_engine(sqlite_url, schedules=[hourly])
    clock.advance(hours=2.75)
    engine = open_engine(sqlite_url, schedules=[Schedule("hourly", job, "30 * * * *")])
    engine.run_until_idle()
    after(clock, engine, hours=1)
    assert hours(engine) == [2, 3.5]


@pytest.mark.parametrize(
    ("store", "zone"),
    [
        ("sqlite", "Europe/Berlin"),
        ("sqlite", "Asia/Tokyo"),
        ("sqlite", "Australia/Lord_Howe"),
        ("postgres", "America/New_York"),
    ],
)
def test_a_year_of_a_nightly_job_fires_once_a_day(request, open_engine, clock, store, zone):
    url, random, local = request.getfixturevalue(f"{store}_url"), Random(zone), ZoneInfo(zone)
    down, deploy = {date(2027, 5, n) for n in (10, 11, 12)}, date(2027, 8, 1)

    def worker(build):
        cron = "30 2 * * *" if build == "old" else "45 2 * * *"
        return open_engine(url, schedules=[Schedule("nightly", job, cron, tz=zone)], build=build)

    def replace(number, build):
        workers[number].close()
        workers[number] = worker(build)

    def work_at(moment, how_many=3):
        clock.advance(max(moment - clock.now(), timedelta()))
        for each in random.sample(workers, how_many):
            each.run_until_idle()

    workers = [worker("old") for _ in range(3)]
    days = [date(2027, 1, 2) + timedelta(days=n) for n in range(365)]
    for day in sorted(set(days) - down):
        midnight = datetime(day.year, day.month, day.day, tzinfo=local)
        changes = midnight.utcoffset() != (midnight + 6 * HOUR).utcoffset()
        rolling = 0 <= (day - deploy).days < 3
        if changes or rolling or day - timedelta(days=1) in down:
            for minutes in range(0, 300, sized(25, 10)):
                work_at(midnight.astimezone(UTC) + timedelta(minutes=minutes))
        work_at(midnight + 12 * HOUR, 3 if changes or rolling else sized(1, 3))
        if rolling:
            replace((day - deploy).days, "new")
            if day == deploy:
                replace(2, "old")
    fired = [state["tick"].astimezone(local) for state in states(workers[0])]
    assert [tick.date() for tick in fired] == sorted(set(days) - down | {max(down)})
    usual = Counter(
        f"{tick:%H:%M}" == ("02:45" if tick.date() > deploy else "02:30") for tick in fired
    )
    assert usual[False] == (zone in ("Europe/Berlin", "America/New_York"))
    assert workers[0].schedules()[0].skipped == 2 and workers[0].verify().ok


def work(url, log, dies):
    """`dies` says where: with the tick written and not committed, or in its run's handler."""

    def record(state):
        with open(log, "a") as out:
            print(context().scheduled_for.timestamp(), context().idempotency_key, file=out)
        if dies == "in the handler":
            die()

    often = Schedule("often", Workflow("job").then(record), every=0.2, overlap="allow")
    engine = Engine(url, schedules=[often], lease_seconds=0.5)
    if dies == "before the commit":
        write = ScheduleStore.record
        ScheduleStore.record = lambda *arguments: write(*arguments) and die()
    engine.start()
    time.sleep(60)


def test_a_tick_starts_one_run_through_kills(durable_url, tmp_path):
    log = tmp_path / "ticks"
    with Engine(durable_url) as engine, Processes() as processes:
        assert processes.run(work, durable_url, log, "before the commit") == -9
        assert engine.schedule_ticks("often") == engine.list_workflows() == []
        assert processes.run(work, durable_url, log, "in the handler") == -9
        cut_short = engine.list_workflows()[-1].workflow_id
        workers = [processes.start(work, durable_url, log, None) for _ in range(3)]
        engine.result(cut_short, timeout=30)
        workers[0].kill()
        eventually(lambda: len(engine.list_workflows(status="completed")) > 8)
        engine.pause_schedule("often")
        eventually(lambda: not engine.list_workflows(status="running"))
        ticks = engine.schedule_ticks("often", limit=1000)[::-1]
        assert {later.at - one.until for one, later in pairwise(ticks)} == {timedelta(seconds=0.2)}
        started = [tick for tick in ticks if tick.workflow_id]
        assert len(engine.list_workflows(limit=1000)) == len(started)
        calls = sorted(float(line.split()[0]) for line in set(log.read_text().splitlines()))
        assert calls == [tick.at.timestamp() for tick in started]
        assert engine.verify().ok


def test_ticks_in_a_pause_are_skipped_and_recorded(url, open_engine, clock):
    engine = open_engine(url, schedules=[hourly])
    assert engine.pause_schedule("hourly", actor="ops") and not engine.pause_schedule("hourly")
    after(clock, engine, hours=3)
    assert engine.resume_schedule("hourly") and not engine.resume_schedule("hourly")
    after(clock, engine, minutes=1)
    after(clock, engine, hours=1)
    assert hours(engine) == [4] and outcomes(engine) == [("paused", 3), ("started", 1)]
    told = [(each.command, each.actor, each.workflow_id) for each in engine.audit()]
    assert told == [("pause_schedule", "ops", None), ("resume_schedule", None, None)]


def test_a_backfill_starts_only_the_ticks_without_a_run_and_one_at_a_time(url, open_engine, clock):
    engine = open_engine(url, schedules=[Schedule("hourly", slow, every=HOUR)])
    after(clock, engine, hours=3)
    engine.signal(engine.schedules()[0].last_run, "done")
    asked = engine.backfill_schedule("hourly", START + HOUR, START + 9 * HOUR)
    assert len(asked) == 2 and engine.backfill_schedule("hourly", START + HOUR) == []
    engine.run_until_idle()
    assert hours(engine) == [3, 1]
    engine.signal(asked[0], "done")
    engine.run_until_idle()
    assert hours(engine) == [3, 1, 2]
    with pytest.raises(CommandRefused, match="at most 1,000"):
        engine.backfill_schedule("hourly", START - timedelta(days=9000))
    with pytest.raises(InvalidArgument, match="in the past"):
        engine.backfill_schedule("hourly", START + 9 * HOUR)


def test_an_operator_needs_none_of_the_code(durable_url):
    def schedules(*words):
        return sagafold("--db", durable_url, "schedules", *words)

    with Engine(durable_url, schedules=[Schedule("yearly", job, "0 0 1 1 *")]) as engine:
        assert schedules("pause", "yearly").out == "paused yearly\n"
        triggered = schedules("trigger", "yearly")
        assert "no live worker declares" in triggered.err
        backfill = ("backfill", "yearly", "--since", "2020-01-01", "--until", "2022-01-01")
        ids = [triggered.out.strip(), *schedules(*backfill, "--json").json["workflow_ids"]]
        engine.run_until_idle()
        assert [engine.result(run)["tick"].year for run in ids[1:]] == [2020, 2021]
        assert [tick["workflow_id"] for tick in schedules("ticks", "yearly", "--json").json] == ids[
            ::-1
        ]
        assert "2021-01-01 00:00:00Z  1      started" in schedules("ticks", "yearly").out
        assert schedules("resume", "yearly", "--json").json["changed"]
        assert "0 0 1 1 * UTC" in schedules().out
        assert "there are: yearly" in schedules("pause", "daily").error
        assert "takes a schedule's name" in schedules("pause").error
        assert schedules("remove", "yearly").code == 0
        engine.run_until_idle()
        assert schedules("--json").json == [] and engine.verify().ok


@pytest.mark.parametrize("damage", ["DELETE FROM {schedules}", "UPDATE {schedules} SET due_at = 5"])
def test_the_table_of_schedules_is_checked_and_rebuilt(url, open_engine, clock, damage):
    engine = open_engine(url, schedules=[hourly])
    after(clock, engine, hours=2)
    before = engine.schedules()
    engine.parts.store.execute(damage)
    assert [problem.kind for problem in engine.verify().problems] == ["read_model"]
    assert engine.rebuild().ok and engine.verify().ok and engine.schedules() == before


def test_schedules_are_steered_from_asyncio(open_engine):
    async def trigger_twice(engine):
        runs = [await engine.trigger_schedule("hourly") for _ in range(2)]
        await engine.run_until_idle()
        return [(await engine.result(run))["schedule"] for run in set(runs)]

    assert asyncio.run(trigger_twice(open_engine(schedules=[hourly]).aio)) == ["hourly"] * 2


@step
def count_stock(shop: int) -> str:
    return f"shop {shop} at {context().scheduled_for:%H:%M} for {context().tags['team']}"


@workflow
async def stocktake(shop: int) -> str:
    return await count_stock(shop)


def test_a_function_is_scheduled_by_its_arguments_or_by_a_call(url, open_engine, clock):
    common = {"every": HOUR, "tags": {"team": "stores"}}
    by_name = Schedule("a", stocktake, state={"shop": 1}, **common)
    engine = open_engine(url, schedules=[by_name, Schedule("b", stocktake(2), **common)])
    for hour in (13, 14):
        after(clock, engine, hours=1)
        results = [engine.result(each.last_run) for each in engine.schedules()]
        assert results == [f"shop {shop} at {hour}:00 for stores" for shop in (1, 2)]


@pytest.mark.parametrize("seed", range(5))
def test_a_simulation_fires_each_tick_through_crashes_and_still_settles(seed):
    schedule = Schedule("hourly", "job", every=HOUR) if seed % 2 else hourly
    with Simulation([job], workers=3, seed=seed, start=START, schedules=[schedule]) as sim:
        sim.crash_at("note", times=2)
        sim.elapse(hours=4.5)
        sim.dispatch(Workflow("nap").delay(hours=2))
        sim.settle()
        ticks = sim.engine.schedule_ticks("hourly")[::-1]
        assert [sim.engine.result(tick.workflow_id)["tick"] for tick in ticks] == [
            START + n * HOUR for n in range(1, 7)
        ]

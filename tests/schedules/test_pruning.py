"""`prune` removes a schedule's old ticks, and the schedule goes on as it would have."""

import sqlite3
from contextlib import closing
from datetime import UTC, datetime, timedelta

import pytest

from sagafold import Schedule, Workflow
from sagafold.testing import ManualClock
from tests.support.cli import sagafold

HOUR = timedelta(hours=1)
hourly = Schedule("hourly", Workflow("job").then(lambda state: None, name="work"), every=HOUR)


def tick(engine, clock, times):
    for _ in range(times):
        clock.advance(HOUR)
        engine.run_until_idle()


def schedule_events(engine):
    entries = engine.read_events(limit=1000)
    return [entry.event.NAME for entry in entries if entry.workflow_id is None]


@pytest.fixture
def ticking(url, open_engine, clock):
    engine = open_engine(url, schedules=[hourly])
    engine.pause_schedule("hourly", actor="ada")
    engine.resume_schedule("hourly")
    tick(engine, clock, 10)
    return engine


def test_old_ticks_go_and_the_schedule_carries_on(ticking, clock):
    engine, status, ticks = ticking, ticking.schedules(), ticking.schedule_ticks("hourly")
    assert engine.prune(2.5 * HOUR, dry_run=True).ticks == {"hourly": 7}
    assert engine.schedule_ticks("hourly") == ticks
    assert engine.prune(2.5 * HOUR).ticks == {"hourly": 7}
    assert engine.prune(2.5 * HOUR).ticks == {}
    assert engine.schedule_ticks("hourly") == ticks[:3]
    assert engine.verify().ok and not engine.rebuild().problems and engine.schedules() == status
    assert engine.backfill_schedule("hourly", ticks[-1].at) == []
    tick(engine, clock, 2)
    assert [each.at - ticks[0].at for each in engine.schedule_ticks("hourly")[:2]] == [
        2 * HOUR,
        HOUR,
    ]


def test_what_is_left_does_not_grow_and_the_audit_keeps_every_command(ticking, clock):
    for _ in range(3):
        ticking.prune(0)
        tick(ticking, clock, 1)
    assert schedule_events(ticking) == ["earlier_ticks", "ticks_pruned", "tick_started"]
    given = [(each.command, each.actor) for each in ticking.audit() if not each.workflow_id]
    assert given == [("pause_schedule", "ada"), ("resume_schedule", None), *[("prune", None)] * 3]
    assert ticking.verify().ok


def test_a_checkpoint_from_before_the_prune_still_holds(ticking, clock, tmp_path):
    ticking.checkpoint(tmp_path / "at the cut")
    ticking.prune(0)
    assert ticking.verify(tmp_path / "at the cut").ok
    tick(ticking, clock, 2)
    ticking.prune(0)
    assert ticking.verify(tmp_path / "at the cut").ok


def test_ticks_that_the_followers_have_not_read_stay(ticking):
    started = [e for e in ticking.read_events(limit=1000) if e.event.NAME == "tick_started"]
    assert ticking.prune(0, followers_at=started[3].position).ticks == {"hourly": 4}


@pytest.mark.parametrize("url", ["sqlite"], indirect=True)
@pytest.mark.parametrize("topic", ["EarlierTicks", "TicksPruned"])
def test_verify_misses_neither_half_of_a_prune(ticking, url, topic):
    ticking.prune(0)
    with closing(sqlite3.connect(url.removeprefix("sqlite:///"), isolation_level=None)) as db:
        db.execute("DELETE FROM stored_events WHERE topic LIKE ?", (f"%:{topic}",))
    assert not ticking.verify().ok


def test_the_command_line_says_how_many_ticks_go(open_engine, sqlite_url):
    clock = ManualClock(datetime(2020, 1, 1, tzinfo=UTC))
    tick(open_engine(sqlite_url, schedules=[hourly], clock=clock), clock, 2)
    pruned = sagafold("--db", sqlite_url, "prune", "--older-than", "1d", "--yes")
    assert pruned.out == "pruned 2 workflows and 2 old ticks, and kept 0\n"

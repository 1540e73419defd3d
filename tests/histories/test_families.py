"""Runs that each format stored half way through groups, children and doubts go on rightly."""

import re
from datetime import timedelta

import pytest

from sagafold import CommandRefused, workflow_id_for
from sagafold.testing import ManualClock
from tests.histories.families import workflows
from tests.histories.flows import RECORDED_AT
from tests.histories.stores import FORMATS
from tests.support.runs import after_work, child_of


def in_formats(folders):
    return pytest.mark.parametrize("folder", folders, ids=lambda folder: folder.name)


@pytest.fixture
def clock():
    return ManualClock(RECORDED_AT + timedelta(hours=1))


@pytest.fixture
def stored(open_recorded):
    with open_recorded(workflows, "families.") as engine:
        yield engine
        assert engine.verify().ok


def retried(engine, name):
    """The key whose reply was lost, and the status after a retry."""
    run = workflow_id_for(name)
    lost = re.search(r"no reply to (\S+)", engine.workflow_status(run).error_message)[1]
    engine.retry_workflow(run)
    return lost, after_work(engine, run)


@in_formats(FORMATS)
def test_branches_are_merged_as_they_were_when_the_run_began(stored, folder, calls):
    (right, clash), (unchanged, restate) = retried(stored, "clash"), retried(stored, "restate")
    assert calls == [("right", right), ("unchanged", unchanged)]
    if folder.name == "format_1":
        assert (clash.status, clash.state["side"]) == ("completed", "right")
        assert (restate.status, restate.state["side"]) == ("completed", "input")
    else:
        assert clash.status == "failed" and "'side'" in clash.error_message
        assert (restate.status, restate.state["side"]) == ("completed", "left")


@in_formats(FORMATS)
def test_items_and_children_go_on_and_are_undone_under_their_old_keys(stored, calls):
    (item, parcels), (charge, parent) = retried(stored, "parcels"), retried(stored, "parent")
    shipped = parcels.state["shipped"]
    assert calls == [("ship 2", item), ("ship 3", shipped[2]), ("charge", charge)]
    assert (parcels.unresolved, parent.unresolved, parent.state["charge"]) == ([], [], charge)
    assert charge.startswith(str(child_of(stored, parent.workflow_id)))
    calls.clear()
    for run in (parcels.workflow_id, parent.workflow_id):
        stored.cancel_workflow(run, force=True)
        assert after_work(stored, run).compensation == "done"
    assert calls == [("undo", key) for key in (*reversed(shipped), charge)]


def test_a_child_that_the_first_release_unwound_is_not_undone_if_an_undo_was_skipped(open_engine):
    """That release told the parent only of what was unresolved in its child."""
    engine = open_engine("memory://")
    outer = engine.import_workflow(FORMATS[0] / "skipped_in_a_grandchild.json")
    sound, middle = engine.effects(outer)
    [inner] = engine.effects(middle.child)
    assert [each.fate for each in (sound, middle, inner)] == ["undone", "skipped", "skipped"]
    assert inner.note == f"its child {inner.child} has skipped effects"
    assert [(each.step, each.open) for each in engine.list_effects()] == [("charge", "skipped")]


@in_formats(FORMATS[1:])
def test_what_was_learnt_of_a_doubt_still_holds(stored, calls):
    lost, status = retried(stored, "happened")
    assert (status.status, status.state["charge"], calls) == ("completed", "c1", [])
    lost, status = retried(stored, "absent")
    assert status.state["charge"] == lost
    lost, status = retried(stored, "reversed")
    assert status.status == "completed" and status.state["charge"] != lost

    calls.clear()
    run = workflow_id_for("looked_up")
    [doubt] = stored.workflow_status(run).unresolved
    stored.cancel_workflow(run)
    assert after_work(stored, run).unresolved == []
    assert calls == [("find_charge", doubt.key), ("undo", doubt.key)]


@in_formats(FORMATS[1:])
def test_forks_and_unread_signals_are_remembered(stored, clock):
    unwound, original = (
        stored.workflow_status(workflow_id_for("unwound")),
        workflow_id_for("original"),
    )
    assert unwound.needs_attention and [each.name for each in unwound.unread_signals] == ["paid"]
    with pytest.raises(CommandRefused, match=r"its fork .* rests on"):
        stored.cancel_workflow(original)
    clock.advance(days=1)
    assert after_work(stored, original).state["cents"] == 990

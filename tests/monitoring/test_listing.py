import itertools
import threading
from datetime import datetime
from uuid import UUID

import pytest

from benchmarks.stored import seeding
from benchmarks.stored.reading import listings
from sagafold import InvalidArgument, Workflow
from sagafold.infrastructure.sqlite.store import SQLiteStore
from tests.support.mendable import ids_of
from tests.support.sizes import sized


def test_every_filter_and_every_pair_of_filters_finds_exactly_its_runs(engine, shop, clock):
    def place(**options):
        clock.advance(seconds=1)
        return shop.place(engine, **options)[0]

    done, declined, lost = place(), place(fault="declined"), place(fault="lost")
    middle = clock.now()
    unwound = place(workflow=shop.define("strict", "2").compensate_on_failure(), fault="declined")
    blocked, kept = place(fault="declined", stuck=True), place(workflow=shop.define("order", "2"))
    engine.cancel_workflow(blocked)
    engine.rewind_workflow(kept, "reserve", compensate=False)
    waiting = Workflow("approval").wait_for_signal("go", name="gate")
    parent = place(workflow=Workflow("outer").run_workflow(waiting, name="inner"))
    (child,) = ids_of(engine.list_workflows(name="approval"))
    everything = [child, parent, kept, blocked, unwound, lost, declined, done]
    attention = {declined, lost, blocked}
    expected = [
        ("status", "failed", {declined, lost, unwound}),
        ("status", ["completed", "waiting_for_signal"], {done, kept, child}),
        ("name", "order", {done, declined, lost, blocked, kept}),
        ("name", "nothing", set()),
        ("version", 2, {unwound, kept}),
        ("since", middle, set(everything) - {done, declined}),
        ("until", middle, {done, declined}),
        ("step", "charge", {declined, lost, unwound, blocked}),
        ("step", "inner", {parent}),
        ("parent", parent, {child}),
        ("blocked", True, {blocked}),
        ("left_standing", True, {kept}),
        ("unresolved", True, {lost}),
        ("unresolved", False, set(everything) - {lost}),
        ("needs_attention", True, attention),
        ("needs_attention", False, set(everything) - attention),
    ]
    assert ids_of(engine.list_workflows()) == everything
    for one, other in itertools.combinations_with_replacement(expected, 2):
        if one is other or one[0] != other[0]:
            filters = {one[0]: one[1], other[0]: other[1]}
            wanted = [run for run in everything if run in one[2] & other[2]]
            assert ids_of(engine.list_workflows(**filters)) == wanted, filters
    assert engine.workflow_names() == ["approval", "order", "outer", "strict"]


def test_pages_neither_skip_nor_repeat_when_times_tie_and_runs_arrive(engine, shop):
    ids = [*shop.place(engine, 3), *shop.place(engine, 3, fault="declined")]
    first = engine.list_workflows(limit=4)
    shop.place(engine)
    second = engine.list_workflows(limit=2, cursor=first.next_cursor)
    assert ids_of(first + second) == ids[::-1]
    assert second.next_cursor is None


def test_a_step_filter_finds_runs_whose_handler_is_running(durable_url, open_engine):
    entered, leave = threading.Event(), threading.Event()

    def slow(state):
        entered.set()
        leave.wait(60)

    engine = open_engine(durable_url)
    run = engine.dispatch(Workflow("w").then(lambda state: None, name="quick").then(slow))
    engine.start()
    try:
        assert entered.wait(60)
        assert ids_of(engine.list_workflows(step="slow")) == [run]
        assert engine.list_workflows(step="quick") == []
        assert engine.list_workflows(step="slow", name="other") == []
        assert engine.list_workflows(step="slow", status="failed") == []
    finally:
        leave.set()


def test_a_step_shared_by_many_workflows_is_listed_across_them_all(open_engine):
    engine = open_engine()
    gates = [Workflow(f"w{n}").wait_for_signal("go", name="gate") for n in range(80)]
    ids = [engine.dispatch(workflow) for workflow in gates]
    assert ids_of(engine.list_workflows(step="gate", limit=70)) == ids[:9:-1]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"status": "faild"}, "status must be among running"),
        ({"status": []}, "status must be among"),
        ({"limit": 0}, "limit"),
        ({"cursor": "1; DROP"}, "not the cursor"),
        ({"since": datetime(2030, 1, 1)}, "time zone"),
        ({"blocked": "no"}, "must be True or False"),
        ({"name": ""}, "name"),
        ({"parent": "x"}, "not a workflow id"),
        ({"state": "failed"}, "does not take state="),
    ],
)
def test_a_bad_filter_is_refused_by_name(open_engine, arguments, cause):
    with pytest.raises(InvalidArgument, match=cause):
        open_engine().list_workflows(**arguments)


def _work_for(engine, filters):
    """SQLite's instructions, or the rows that PostgreSQL's scans went through."""
    store, work = engine.parts.store, []
    if isinstance(store, SQLiteStore):
        store.database.writer.set_progress_handler(lambda: work.append(1), 10)
    else:

        def explained(statement, parameters=(), query=store.query):
            nodes = [
                query(f"EXPLAIN (ANALYZE, FORMAT JSON) {statement}", parameters)[0][0][0]["Plan"]
            ]
            for node in nodes:
                nodes += node.get("Plans", [])
                rows = node["Actual Rows"] + node.get("Rows Removed by Filter", 0)
                work.append(rows * node["Actual Loops"] * ("Relation Name" in node))
            return query(statement, parameters)

        store.query = explained
    assert len(engine.list_workflows(limit=seeding.PAGE, **filters)) == seeding.PAGE
    vars(store).pop("query", None)
    return sum(work)


def test_a_page_takes_no_more_work_in_a_store_many_times_the_size(durable_url):
    with seeding.open_engine(durable_url) as engine:
        originals, pages, work = seeding.run_the_first(engine), listings(engine), []
        for runs in (seeding.FIRST, sized(5, 20) * seeding.FIRST):
            seeding.add_copies(engine, originals, runs)
            work.append({label: _work_for(engine, filters) for label, filters in pages.items()})
    small, large = work
    assert {label: work for label, work in large.items() if work >= 2.5 * small[label]} == {}


@pytest.mark.parametrize(
    ("call", "argument", "cause"),
    [
        ("workflow_summaries", UUID(int=1), "workflow_ids must be a list"),
        ("workflow_summaries", str(UUID(int=1)), "workflow_ids must be a list"),
        ("workflow_definition", ["order"], "a workflow's name"),
    ],
)
def test_a_bad_argument_of_a_reading_call_is_named(open_engine, call, argument, cause):
    with pytest.raises(InvalidArgument, match=cause):
        getattr(open_engine(), call)(argument)

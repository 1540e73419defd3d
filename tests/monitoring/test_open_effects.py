import csv
import io
import json

import pytest

from sagafold import InvalidArgument, Workflow
from tests.support.cli import sagafold


def keys_of(effects):
    return [effect.key for effect in effects]


def keep_items(engine, count):
    """A run with that many effects that a rewind has left standing."""
    flow = Workflow("parcels").for_each(
        "items", lambda state, item: item, name="ship", compensate_item=lambda *undone: None
    )
    run = engine.dispatch(flow, {"items": list(range(count))})
    engine.run_until_idle()
    engine.rewind_workflow(run, "start", compensate=False)
    engine.pause_workflow(run)
    return run


def test_every_kind_of_open_effect_is_listed_until_it_is_resolved(engine, shop):
    shop.place(engine)
    (lost,) = shop.place(engine, fault="lost")
    blocked, skipped = shop.place(engine, 2, fault="declined", stuck=True)
    engine.cancel_workflows(ids=[blocked, skipped])
    engine.run_until_idle()
    engine.skip_compensation(skipped)
    kept = keep_items(engine, 1)
    page = engine.list_effects()
    assert [(e.workflow_id, e.workflow, e.step, e.open, e.outcome) for e in page] == [
        (kept, "parcels", "ship", "kept", "happened"),
        (skipped, "order", "reserve", "skipped", "happened"),
        (blocked, "order", "reserve", "blocked", "happened"),
        (lost, "order", "charge", "unresolved", "unknown"),
    ]
    assert page.next_cursor is None
    assert keys_of(engine.list_effects(name="order", status="failed")) == [page[3].key]
    assert engine.list_effects(open_effects=False) == []
    for effect in page:
        engine.resolve(effect.workflow_id, effect.key)
    assert engine.list_effects() == []


def test_those_of_an_imported_run_are_listed_too(engine, open_engine, shop):
    (lost,), copy = shop.place(engine, fault="lost"), open_engine("memory://")
    copy.import_workflow(engine.export_workflow(lost))
    [listed] = copy.list_effects()
    assert (listed.key, listed.open) == (engine.list_effects()[0].key, "unresolved")
    assert (copy.counts().open_effects, copy.counts().needs_attention) == (1, 0)
    assert copy.verify().ok


@pytest.mark.parametrize("resolving", [False, True])
def test_pages_cross_runs_and_divide_one_that_has_many(engine, shop, resolving):
    shop.place(engine, 2, fault="lost")
    keep_items(engine, 11)
    shop.place(engine, 2, fault="lost")
    every, seen, cursor = keys_of(engine.list_effects()), [], None
    for _ in range(5):
        page = engine.list_effects(limit=3, cursor=cursor)
        seen, cursor = seen + keys_of(page), page.next_cursor
        for effect in page if resolving else ():
            engine.resolve(effect.workflow_id, effect.key)
    assert (seen, cursor, len(set(every))) == (every, None, 15)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [({"cursor": "1_2"}, "cursor"), ({"limit": 0}, "limit"), ({"nam": "x"}, "does not take nam=")],
)
def test_a_bad_request_for_effects_names_its_cause(open_engine, arguments, cause):
    with pytest.raises(InvalidArgument, match=cause):
        open_engine().list_effects(**arguments)


def test_the_command_line_prints_them_in_every_format(open_engine, sqlite_url, shop):
    def effects(*words):
        return sagafold("--db", sqlite_url, "effects", *words)

    engine = open_engine(sqlite_url)
    assert effects().out == "no open effects\n"
    runs = shop.place(engine, 3, shop.define("=1+1;@A1"), fault="lost", cents=990)
    keys = keys_of(engine.list_effects())
    assert len(keys) == 3 and all(key in effects().out for key in keys)
    lines = effects("--format", "jsonl", "--snapshots").out.splitlines()
    assert [json.loads(line) for line in lines] == effects("--json", "--snapshots").json
    assert json.loads(lines[0])["snapshot"]["cents"] == 990
    rows = list(csv.DictReader(io.StringIO(effects("--format", "csv").out)))
    assert [row["workflow_id"] for row in rows] == [str(run) for run in reversed(runs)]
    assert rows[0]["workflow"] == "'=1+1;'@A1"

    first = effects("--limit", 2, "--json")
    rest = effects("--cursor", first.err.split()[-1], "--json")
    assert [each["key"] for each in first.json + rest.json] == keys
    assert "status must be" in effects("--status", "odd", "--format", "csv").error
    assert "not both" in effects(runs[0], "--name", "order").error

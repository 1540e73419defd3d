"""A command on a long run does the work of that command, and not of the run's whole past."""

import copy
import dataclasses
import pickle

import msgspec
import pytest

from sagafold import Workflow, step, wait_for_signal, workflow
from sagafold.domain.programs import paths
from sagafold.infrastructure import packed, snapshots
from sagafold.infrastructure.journal import Journal
from sagafold.projections import status


def count(state):
    return {"n": state["n"] + 1}


def nothing(*_):
    pass


@step
def add(n: int) -> int:
    return n + 1


add.undo(lambda result, n: None)


@workflow
async def adding(steps: int, waits: bool = False) -> int:
    n = 0
    for _ in range(steps):
        n = await add(n)
    if waits:
        await wait_for_signal("go")
    return n


WIDE = (
    Workflow("wide")
    .for_each("items", lambda state, item: item, "results", compensate_item=nothing, name="item")
    .wait_for_signal("go")
)
TWICE = Workflow("twice").then(count).then(count, name="again").compensate_with(nothing)


def counted(monkeypatch, owner, name):
    calls, function = [], getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *given: calls.append(1) or function(*given))
    return calls


def started(engine, *dispatched):
    run = engine.dispatch(*dispatched)
    engine.run_until_idle()
    return run


@pytest.mark.parametrize(
    ("dispatched", "target"), [(lambda: (TWICE, {"n": 0}), "count"), (lambda: (adding(2),), "add")]
)
def test_a_run_is_not_read_again_at_each_rewind(engine, monkeypatch, dispatched, target):
    run, reads = started(engine, *dispatched()), counted(monkeypatch, Journal, "open")

    def reads_in(rewinds):
        reads.clear()
        for _ in range(rewinds):
            engine.rewind_workflow(run, target, compensate=True)
            engine.run_until_idle()
        return len(reads)

    reads_in(6)
    assert reads_in(10) <= 3 * 10
    assert engine.workflow_status(run).status == "completed"
    assert engine.verify().ok


def test_a_second_status_reads_only_what_is_new(durable_url, open_engine, monkeypatch):
    worker, reader = open_engine(durable_url), open_engine(durable_url)
    run = started(worker, WIDE, {"items": [*range(40)]})
    assert reader.workflow_status(run).status == "waiting_for_signal"
    worker.signal(run, "go")
    worker.run_until_idle()
    reads = counted(monkeypatch, Journal, "open")
    assert reader.workflow_status(run).status == "completed"
    assert len(reads) <= 6


def test_a_status_decodes_nothing_until_it_is_read_and_stays_as_it_was(memory, monkeypatch):
    run = started(memory, WIDE, {"items": [*range(40)]})
    decoded = counted(monkeypatch, status, "decode_state")
    before = memory.workflow_status(run)
    memory.signal(run, "go", {"later": True})
    memory.run_until_idle()
    memory.cancel_workflow(run, force=True)
    memory.run_until_idle()
    assert not decoded
    assert before.state == {"items": [*range(40)], "results": [*range(40)]}
    assert before.pending_compensations == ["item"] * 40
    assert before.state is before.state


@pytest.fixture
def small_snapshots(monkeypatch):
    monkeypatch.setattr(snapshots, "FEWEST_EVENTS", 40)
    monkeypatch.setattr(packed, "LATEST", 4)


@pytest.mark.parametrize(
    ("dispatched", "undo"),
    [(lambda: (WIDE, {"items": [*range(40)]}), "item"), (lambda: (adding(40, waits=True),), "add")],
)
@pytest.mark.usefixtures("small_snapshots")
def test_a_new_process_unpacks_old_effects_only_when_it_needs_them(
    durable_url, open_engine, monkeypatch, dispatched, undo
):
    worker = open_engine(durable_url)
    run, unpacked = started(worker, *dispatched()), counted(monkeypatch, packed, "unpack")
    before = open_engine(durable_url).workflow_status(run)
    open_engine(durable_url).signal(run, "go")
    assert len(unpacked) == 2  # Each has read the run without its older entries.
    cancelled = open_engine(durable_url).cancel_workflow(run)
    assert before.pending_compensations == cancelled.pending_compensations
    assert [name.partition("#")[0] for name in before.pending_compensations] == [undo] * 40
    worker.run_until_idle()
    assert [each.fate for each in worker.effects(run) if each.has_undo] == ["undone"] * 40
    assert worker.verify().ok


@pytest.mark.usefixtures("small_snapshots")
def test_damage_to_the_packed_part_of_a_snapshot_does_no_harm(durable_url, open_engine):
    engine = open_engine(durable_url)
    run = started(engine, WIDE, {"items": [*range(40)]})
    body = bytearray(engine.parts.store.snapshot(str(run)))
    body[-20] ^= 1
    assert engine.parts.store.execute("UPDATE {snapshots} SET body = ?", (bytes(body),)) == 1
    assert len(open_engine(durable_url).cancel_workflow(run).pending_compensations) == 40


def test_a_status_is_still_a_plain_value(memory):
    run = started(memory, TWICE, {"n": 0})
    for duplicate in (copy.deepcopy, dataclasses.replace, lambda s: pickle.loads(pickle.dumps(s))):
        assert duplicate(memory.workflow_status(run)) == memory.workflow_status(run)
    for as_dict in (dataclasses.asdict, vars, msgspec.to_builtins):
        fields = as_dict(memory.workflow_status(run))
        assert (fields["state"], fields["pending_compensations"]) == ({"n": 2}, ["again"])
    with pytest.raises(dataclasses.FrozenInstanceError):
        memory.workflow_status(run).state = {}


def test_a_short_rewind_of_a_function_looks_only_at_its_last_calls(memory, monkeypatch):
    run = started(memory, adding(60, waits=True))
    looked_at = counted(monkeypatch, paths, "path_of")
    assert len(memory.plan_rewind(run, "add#58", compensate=True).undone) == 2
    assert 0 < len(looked_at) < 30


def test_a_definition_does_not_store_the_usual_retry_policy(memory):
    flow = Workflow("policies").then(count).then(count, name="patient", backoff=7)
    started(memory, flow, {"n": 0})
    first = memory.read_events()[0]
    assert first.event.definition.count("backoff") == 1 and "factor" not in first.event.definition
    assert [step.call.backoff for step in first.definition.steps] == [0.5, 7]

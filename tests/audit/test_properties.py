import copy
from contextlib import contextmanager

from hypothesis import assume, given, settings
from hypothesis import strategies as st

from sagafold import Engine
from sagafold.audit.findings import InvalidFile
from sagafold.audit.history_file import verify_export
from sagafold.domain.events import TOPICS
from sagafold.infrastructure.urls import open_store
from sagafold.testing import ManualClock, Simulation, strategies
from sagafold.testing.moves import ALL_MOVES, Moves
from tests.support import auditing as a
from tests.support.sizes import sized


@contextmanager
def engine_after(history):
    with Engine("memory://", a.WORKFLOWS, clock=ManualClock()) as engine:
        list(a.play(engine, history))
        yield engine


def check_rebuild(store, history):
    clock = ManualClock()
    with Engine(store, a.WORKFLOWS, clock=clock) as engine:
        for _ in a.play(engine, history):
            assert engine.verify().problems == []
        live, listing = a.read_models(engine), list(engine.list_workflows())
        assert engine.rebuild().written == 0
        a.drop_side_tables(engine)
        assert engine.rebuild().written == len(live[0])
        assert (a.read_models(engine), list(engine.list_workflows())) == (live, listing)
        engine.run_until_idle()
        assert engine.verify().problems == []


@settings(max_examples=sized(12, 80))
@given(a.histories)
def test_after_any_history_rebuilt_read_models_equal_the_live_ones(history):
    check_rebuild("memory://", history)


@settings(max_examples=sized(4, 8))
@given(a.histories)
def test_after_any_history_on_postgres_rebuilt_read_models_equal_the_live_ones(
    postgres_url, history
):
    store = open_store(postgres_url)
    try:
        for table in ("events", "runs", "holds", "waits"):
            store.execute(f"DELETE FROM {{{table}}}")
        check_rebuild(store, history)
    finally:
        store.close()


@settings(max_examples=sized(8, 25))
@given(a.histories)
def test_a_checkpoint_stays_valid_through_any_honest_future(tmp_path, history):
    with Engine("memory://", a.WORKFLOWS, clock=ManualClock()) as engine:
        taken = []
        for number, _ in enumerate(a.play(engine, history)):
            taken.append(tmp_path / f"{number}.checkpoint")
            engine.checkpoint(taken[-1])
        engine.prune(0)
        assert [engine.verify(path).problems for path in taken] == [[]] * len(taken)


def edited(data, content, alphabet):
    """`content` with one element replaced, inserted or deleted."""
    place = data.draw(st.integers(0, len(content) - 1))
    new = content[:place] + data.draw(alphabet) + content[place + data.draw(st.integers(0, 1)) :]
    assume(new != content)
    return new


class Undo(Exception):
    pass


def damage_store(data, engine, event, how):
    run, version = event.stream, event.version
    if how == "bytes":
        a.change_event(engine, run, version, state=edited(data, event.state, st.binary(max_size=1)))
    elif how == "topic":
        other = data.draw(st.sampled_from(sorted({*TOPICS, "shop:Placed"} - {event.topic})))
        a.change_event(engine, run, version, topic=other)
    elif how == "renumber":
        a.change_event(
            engine, run, version, originator_version=data.draw(st.sampled_from([0, 9999]))
        )
    elif how == "move":
        a.change_event(engine, run, version, originator_id="f" * 32)
    elif how == "remove":
        a.delete_events(engine, run, version, version)
    else:
        others = [row for row in a.stored(engine, run) if row[0] != version]
        if not others:
            raise Undo
        place, topic, state = data.draw(st.sampled_from(others))
        a.change_event(engine, run, version, topic=topic, state=state)
        a.change_event(engine, run, place, topic=event.topic, state=event.state)


@settings(max_examples=sized(10, 60))
@given(a.histories, st.data())
def test_any_single_change_to_a_stored_event_is_caught(tmp_path, history, data):
    with engine_after(history) as engine:
        checkpoint, runs = tmp_path / "checkpoint", a.run_ids(engine)
        engine.checkpoint(checkpoint)
        log = engine.parts.store.log(0, 10_000)
        for how in ("bytes", "topic", "renumber", "move", "remove", "swap"):
            event = data.draw(st.sampled_from(log))
            # Only a checkpoint remembers how long a stream that has no row was.
            witness = None if event.stream in runs else checkpoint
            try:
                with engine.parts.store.transaction():
                    damage_store(data, engine, event, how)
                    assert event.stream in [p.stream for p in engine.verify(witness).problems]
                    raise Undo
            except Undo:
                pass
        assert engine.verify(checkpoint).ok


def damage_export(data, document, how):
    workflow = data.draw(st.sampled_from(document["workflows"]))
    events = workflow["events"]
    place = data.draw(st.integers(0, len(events) - 1))
    event = events[place]
    if how in ("body", "hash", "topic"):
        event[how] = edited(data, event[how], st.text(st.characters(), max_size=1))
    elif how == "version":
        event[how] += data.draw(st.integers().filter(bool))
    elif how == "id":
        workflow["id"] = edited(data, workflow["id"], st.sampled_from("0123456789abcdefA"))
    elif how == "remove":
        del events[place]
    elif how == "repeat":
        events.insert(place, event)
    elif how == "swap" and place:
        events[place - 1], events[place] = event, events[place - 1]
    else:
        document["workflows"].remove(workflow)


@settings(max_examples=sized(8, 50))
@given(a.histories, st.data())
def test_any_single_change_to_an_exported_event_is_caught(history, data):
    with engine_after(history) as engine:
        whole = [run for run in a.run_ids(engine) if len(a.stored(engine, run)) > 1]
        assume(whole)
        original = engine.export_workflow(data.draw(st.sampled_from(whole)))
    assert verify_export(original).problems == []
    for how in ("body", "hash", "topic", "version", "id", "remove", "repeat", "swap", "workflow"):
        document = copy.deepcopy(original)
        damage_export(data, document, how)
        try:
            assert not verify_export(document).ok
        except InvalidFile as refusal:
            assert "damaged" in str(refusal)


@settings(max_examples=sized(7, 40))
@given(strategies.definitions(sound=False), st.randoms(use_true_random=True))
def test_read_models_and_exports_hold_for_random_definitions_under_crashes(saga, random):
    saga.world.reset()
    with Simulation(workers=2) as simulation:
        engine, run = simulation.engine, simulation.dispatch(saga.workflow, saga.state)
        moves = Moves(simulation, random, saga.signals)
        for _ in range(4):
            moves.wander(10, ALL_MOVES)
            assert engine.verify().problems == []
            assert verify_export(engine.export_workflow(run)).problems == []
            live = a.read_models(engine)
            for table in ("runs", "waits", "holds", "snapshots"):
                engine.parts.store.execute(f"DELETE FROM {{{table}}}")
            assert engine.rebuild().problems == []
            assert a.read_models(engine) == live
        moves.finish()
        engine.prune(0)
        assert engine.verify().problems == []

"""The timeline, the pages and the diagram, on histories that nobody wrote by hand."""

import asyncio
from random import Random

import httpx2
import pytest

from sagafold.api.command_options import KINDS
from sagafold.inspector import create_app
from sagafold.projections.diagram import run_diagram
from sagafold.projections.timeline import Timeline
from sagafold.testing import Moves, Simulation, random_saga
from sagafold.testing.moves import ALL_MOVES
from tests.support.browser import reader


def check_timeline(timeline):
    run, entries = timeline.saga.run, timeline.entries
    on_path = {mark.version for _, mark in run.history.path()} - {1}
    completions = (e for e in entries if e.event == "step_completed" and not e.abandoned)
    assert {entry.position for entry in completions} == on_path

    running = {run.key_of(each) for each in run.executions.values() if each.running}
    running |= {run.key(run.ledger[number]) for number in run.children}
    undo = {run.undo_key(run.ledger[run.undoing])} if run.undoing else set()
    running |= undo if run.child_being_undone else set()
    unended = [e for e in entries if e.event.endswith("_started") and e.attempt and not e.ended]
    blocked = undo if run.blocked is not None else set()
    assert {entry.key for entry in unended if entry.key} - blocked == running - blocked
    assert all(e.position in run.visits for e in unended if not e.key)
    for entry in entries:
        if entry.started:
            start = timeline.at(entry.started)
            assert (start.key, start.step, start.part) == (entry.key, entry.step, entry.part)


async def open_pages(app, paths):
    transport = httpx2.ASGITransport(app)
    async with httpx2.AsyncClient(transport=transport, base_url="http://localhost") as client:
        for path in paths:
            assert (await client.get(path)).status_code == 200, path


@pytest.mark.parametrize("seed", range(10))
def test_any_history_can_be_shown(seed):
    random = Random(seed)
    saga = random_saga(random, sound=False)
    with Simulation(workers=2) as simulation:
        engine, paths = (
            simulation.engine,
            ["/", "/attention", "/effects", "/system", "/bulk/cancel?status=failed"],
        )
        simulation.dispatch(saga.workflow, saga.state)
        moves = Moves(simulation, random, saga.signals)
        moves.wander(60, ALL_MOVES)
        if seed % 2:
            moves.finish()
        for summary in engine.list_workflows():
            timeline = Timeline()
            for entry in engine.workflow_timeline(summary.workflow_id):
                check_timeline(timeline.extend([entry.record]))
            if timeline.saga.run.plan.steps:
                assert run_diagram(timeline).startswith("flowchart")
            page, position = f"/workflows/{summary.workflow_id}", random.randint(1, summary.version)
            paths += [page, f"{page}?at={position}", f"{page}/rewind?position={position}"]
            paths += [f"{page}/{verb}" for verb in KINDS]
        asyncio.run(open_pages(create_app(engine, authorize=reader), paths))

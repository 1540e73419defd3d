"""What the seeded simulation has found, each cut down to the few moves that it takes."""

from uuid import UUID

from sagafold import Workflow
from sagafold.testing import Simulation


def test_a_cycle_is_reported_when_both_its_waits_begin_in_one_commit():
    """Each saw the other waiting for a child, and so no cycle, and neither's phase changed."""
    pair = Workflow("pair").run_workflow(Workflow("child").delay(1)).wait_for_workflow("peer")
    first, second = UUID(int=1), UUID(int=2)
    with Simulation() as sim:
        sim.dispatch(pair, {"peer": second}, workflow_id=first)
        sim.dispatch(pair, {"peer": first}, workflow_id=second)
        sim.settle()
        statuses = [sim.engine.workflow_status(run) for run in (first, second)]
    assert [status.status for status in statuses] == ["failed", "failed"]
    assert all("in a cycle" in status.error_message for status in statuses)


def test_a_parent_in_a_short_backoff_still_hears_of_its_child_at_once():
    """Its worker kept it through the pause, and a run that is held is not woken."""
    child = Workflow("child").then(lambda state: None, name="work")
    parent = Workflow("parent").run_workflow(child).must_complete_within(seconds=5)
    with Simulation() as sim:
        run = sim.dispatch(parent.on_deadline(print))
        sim.advance(0)
        sim.advance(6)
        work, hook = sim.poll()
        sim.play(hook, ConnectionError("no reply"))
        sim.play(work)
        assert [effect.step for effect in sim.engine.effects(run)] == ["child"]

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

"""A step that holds the GIL past its worker's lease. A stalled worker stands in for that."""

from sagafold import Workflow
from sagafold.testing import Simulation
from tests.support.shop import fates, flagged


def test_a_step_that_always_outlasts_the_lease_still_completes(charge):
    with Simulation(workers=2) as sim:
        run = sim.dispatch(charge.after(Workflow("order")))
        [slow] = sim.poll()
        for _ in range(5):
            sim.execute(slow)
            sim.expire_lease(slow.worker)
            slow.worker.stalled = False
            sim.deliver(slow)
            if not (restarted := sim.poll()):
                break
            [slow] = restarted
        status = sim.engine.workflow_status(run)
        assert (status.status, status.state) == ("completed", {"charge": charge.keys[0]})
        assert len(charge.keys) <= 2 and len(set(charge.keys)) == 1
        assert (fates(sim.engine, run), flagged(sim.engine)) == ([("charge", "standing")], [])

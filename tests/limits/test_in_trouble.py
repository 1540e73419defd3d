"""Waiting for a limit while something else goes wrong."""

import pytest

from sagafold import Engine, Limit, Workflow, context, step, workflow
from sagafold.testing import Simulation
from tests.support.by_hand import HeldJobs

HOURLY = Limit("hourly", per_second=1 / 3600)


def test_a_run_goes_on_though_the_reply_was_lost_to_the_commit_that_let_it_wait():
    flow = Workflow("pay").then(lambda s: None, name="ask").then(lambda s: None, limit=HOURLY)
    with Simulation([flow]) as sim:
        sim.dispatch(flow)
        sim.settle()
        run = sim.dispatch(flow)
        [asking] = sim.poll()
        sim.break_next_commit("lost_ack")
        sim.play(asking)
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"


def test_a_run_that_a_deploy_has_mended_rests_while_it_waits():
    @step(limit=HOURLY)
    def charge() -> None:
        if context().attempt == 1:
            raise ConnectionError

    def deploy(bugs):
        @workflow
        async def pay() -> None:
            if bugs:
                raise KeyError
            await charge()

        sim.register(pay)
        sim.advance(1)

    with Simulation() as sim:
        deploy(bugs=False)
        run = sim.dispatch("pay")
        sim.play(*sim.poll())
        deploy(bugs=True)
        assert sim.engine.workflow_status(run).needs_attention
        deploy(bugs=False)
        assert sim.poll() == []
        assert sim.engine.workflow_status(run).waiting_for_limits == ["hourly"]
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"


@pytest.mark.parametrize("stalled_for", [0, 5])
def test_a_run_is_woken_though_its_worker_lost_the_lease_as_it_let_it_wait(stalled_for):
    """The share comes free while the run is back in a queue that no other worker serves."""
    one = Limit("one", concurrent=1)
    flow = Workflow("pay").then(lambda s: None, name="ask").then(lambda s: None, limit=one)
    with Simulation([flow], queues=["default"]) as sim:
        other = Engine(sim.store, [flow], clock=sim.clock, queues=["other"], runner=HeldJobs)
        other.start()
        runner = other.parts.worker.runner
        other.dispatch(flow, queue="other")
        runner.turn()
        runner.finish(*runner.jobs)
        run = sim.dispatch(flow)
        [asking] = sim.poll()

        def stall(worker):
            sim.expire_lease(worker)
            runner.turn()
            runner.finish(*runner.jobs)
            sim.advance(stalled_for)
            runner.turn()
            worker.stalled = False

        sim.store.before_write = stall
        sim.play(asking)
        sim.settle()
        assert sim.engine.workflow_status(run).status == "completed"

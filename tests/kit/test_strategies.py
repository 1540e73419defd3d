from collections import Counter
from random import Random

import pytest
from hypothesis import Phase, given, settings
from hypothesis.stateful import invariant, run_state_machine_as_test

from sagafold import Workflow, events
from sagafold.domain.aggregate import WorkflowAggregate
from sagafold.testing import (
    Moves,
    SagaMachine,
    Simulation,
    check_histories,
    check_saga,
    random_saga,
    strategies,
)
from sagafold.testing.internals import outline_of
from tests.kit.gallery import GALLERY, IDS, saga, world
from tests.support.sizes import sized


@settings(max_examples=sized(20, 50))
@given(strategies.states())
def test_every_drawn_state_can_be_stored(state):
    with Simulation() as sim:
        assert sim.engine.workflow_status(sim.dispatch(Workflow("w"), state)).state == state


def test_random_definitions_use_every_field_of_a_plan():
    roots = [outline_of(random_saga(Random(seed)).workflow) for seed in range(300)]
    plans = [each.plan for root in roots for each in root.with_children()]
    steps = [step for plan in plans for step in plan.steps]
    # Fingerprints are derived, and only for steps that have no name.
    for structs, unused in ((plans, {"version", "fingerprints"}), (steps, {"targets"})):
        fields = {name for each in structs for name in each.__struct_fields__}
        used = {name for each in structs for name in fields if getattr(each, name, None)}
        assert fields - used == unused


def test_random_moves_reach_crashes_late_results_and_commands():
    seen = Counter()
    with Simulation(workers=2) as sim:
        for seed in range(60):
            sim.reset(seed)
            made = random_saga(sim.random, max_depth=1, sound=False)
            sim.dispatch(made.workflow, made.state)
            Moves(sim, sim.random, made.signals).wander(80)
            seen.update(event.NAME for event in sim.log())
    common = {"workflow_rewound", "compensated", "execution_interrupted", "late_result_recorded"}
    assert common | {"signal_consumed", "loop_checked", "effect_resolved"} <= set(seen)


@settings(max_examples=sized(10, 25))
@given(strategies.histories())
def test_a_drawn_history_folds_and_exports(history):
    assert isinstance(history.log[0], events.WorkflowStarted)
    for stream in history.streams.values():
        assert WorkflowAggregate.fold(stream).version == len(stream)
    check_histories([history.exported], [history.saga.workflow])


ACCOUNT = saga("user", "plan")


@settings(max_examples=sized(8, 20))
@given(strategies.fault_plans(ACCOUNT, reset=world.reset))
def test_a_drawn_fault_plan_can_be_replayed(faults):
    assert (
        check_saga(
            ACCOUNT, reset=world.reset, observe=world.observe, ids=IDS, replay=faults
        ).scenarios
        > 1
    )


def run_machine(chosen, **more):
    members = {"workflow": chosen, "reset": staticmethod(world.reset), **more}
    machine = type("Machine", (SagaMachine,), {"observe": staticmethod(world.observe), **members})
    quick = settings(max_examples=30, stateful_step_count=25, phases=[Phase.generate])
    run_state_machine_as_test(machine, settings=quick)


def test_the_machine_finds_a_refund_that_is_not_idempotent_and_passes_its_twin():
    build = GALLERY["a_refund_that_is_not_idempotent"].build
    run_machine(build(False), runs=2)
    with pytest.raises(AssertionError, match=r"world\['balance'\] should be 100"):
        run_machine(build(True), runs=2)


def test_a_subclasss_own_invariant_is_what_gets_reported():
    def no_plans(self):
        assert "plan" not in world.records.values(), "a plan exists"

    with pytest.raises(AssertionError, match="a plan exists"):
        run_machine(ACCOUNT, no_plans=invariant()(no_plans))

"""A lambda is named for its place, so a deploy can put another one there."""

import pytest

from sagafold import Workflow


@pytest.fixture
def finish(open_engine):
    def finish_after_a_deploy(before, after):
        engine = open_engine()
        workflow_id = engine.dispatch(before, {"ran": ""})
        engine.register(after)
        engine.run_until_idle()
        return engine, engine.workflow_status(workflow_id)

    return finish_after_a_deploy


def of(*handlers):
    workflow = Workflow("w")
    for handler in handlers:
        workflow = workflow.then(handler)
    return workflow


A, B, FIXED_B, NEW = (
    lambda state: {"ran": state["ran"] + "a"},
    lambda state: {"ran": state["ran"] + "b"},
    lambda state: {"ran": state["ran"] + "B"},
    lambda state: {"ran": state["ran"] + "n"},
)


@pytest.mark.parametrize(
    ("deployed", "ran"),
    [
        pytest.param([NEW, A, B], "ab", id="inserted first"),
        pytest.param([A, NEW, B], "ab", id="inserted between"),
        pytest.param([B, A], "ab", id="swapped"),
        pytest.param([A, FIXED_B], "aB", id="fixed"),
        pytest.param([A, A], "aa", id="fixed to be like another"),
        pytest.param([A, FIXED_B, NEW], "aB", id="fixed, and one appended"),
    ],
)
def test_a_run_in_flight_gets_its_own_lambdas(finish, deployed, ran):
    assert finish(of(A, B), of(*deployed))[1].state == {"ran": ran}


def test_a_lambda_that_was_both_moved_and_changed_fails_its_step(finish):
    _, status = finish(of(A, B), of(NEW, A, FIXED_B))
    assert (status.status, status.state) == ("failed", {"ran": "a"})
    assert "name=" in status.error_message


def test_a_lambda_that_moves_into_the_place_of_another_does_not_run_twice(finish):
    _, status = finish(of(A, B), of(NEW, A))
    assert (status.status, status.state) == ("failed", {"ran": "a"})
    assert finish(of(A, B), of(B, NEW))[1].state == {"ran": ""}


def test_an_undo_follows_its_lambda(finish):
    undone = []

    def undo_a(state):
        undone.append("a")

    def undo_new(state):
        undone.append("new")

    before = Workflow("w").then(A).compensate_with(undo_a)
    after = Workflow("w").then(NEW).compensate_with(undo_new).then(A).compensate_with(undo_a)
    engine, status = finish(before, after)
    engine.cancel_workflow(status.workflow_id, force=True)
    engine.run_until_idle()
    assert undone == ["a"]

"""What a failure tells an operator, and what it keeps out of the log."""

import asyncio
import logging

import pytest
from pydantic import BaseModel

from sagafold import Engine, Workflow, WorkflowFailed


def test_a_result_that_fails_the_model_is_not_logged(caplog):
    class Payment(BaseModel):
        cents: int = 0

    card = "4242-4242"
    flow = Workflow("pay", state=Payment).then(lambda state: {"cents": card})
    caplog.set_level(logging.DEBUG, "sagafold")
    with Engine("memory://") as engine, pytest.raises(WorkflowFailed):
        engine.run(flow)
    assert "does not fit Payment" in caplog.text and card not in caplog.text


def test_the_failure_of_a_task_group_names_its_cause_and_uses_an_attempt():
    calls = []

    async def call():
        calls.append(1)
        raise OSError("the gateway is down")

    async def charge(state):
        async with asyncio.TaskGroup() as group:
            group.create_task(call())

    with Engine("memory://") as engine, pytest.raises(WorkflowFailed, match="gateway is down"):
        engine.run(Workflow("pay").then(charge, max_attempts=1))
    assert len(calls) == 1


def test_an_exit_in_a_handlers_task_fails_the_step_and_spares_the_loop():
    async def leave():
        raise SystemExit(3)

    async def charge(state):
        await asyncio.gather(leave())

    with Engine("memory://") as engine, pytest.raises(WorkflowFailed, match="SystemExit: 3"):
        engine.run(Workflow("pay").then(charge, backoff=0), timeout=20)

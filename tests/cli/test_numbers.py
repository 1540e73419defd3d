"""A number that is typed as JSON reaches a handler with the value that was typed."""

import sys
from decimal import Decimal
from pathlib import Path

import pytest

from sagafold import Workflow
from tests.support.cli import sagafold

APP = """
from decimal import Decimal
from pathlib import Path
from pydantic import BaseModel, Field
from sagafold import Engine, Workflow, step, wait_for_signal, workflow

class Bill(BaseModel):
    amount: Decimal
    rate: float = Field(0, strict=True)

def pay(bill: Bill) -> None:
    Path("paid").write_text(f"{bill.amount} {bill.rate!r}")

pay_step = step(pay)

@workflow
async def function(amount: Decimal, rate: float) -> None:
    await pay_step(Bill(amount=amount, rate=rate))
    await pay_step(await wait_for_signal("more", model=Bill))

builder = Workflow("builder", state=Bill).then(pay).wait_for_signal("more").then(pay, name="again")
engine = Engine("sqlite:///store.db", [builder, function])
"""


def app(*words):
    try:
        outcome = sagafold("--app", "billing:engine", *words)
    finally:
        sys.modules.pop("billing", None)
    assert outcome.code == 0, outcome.err


def bill(amount):
    return f'{{"amount": {amount}, "rate": 0.10000000000000001}}'


def paid():
    app("worker", "--until-idle")
    amount, rate = Path("paid").read_text().split()
    assert rate == "0.1"
    return Decimal(amount)


@pytest.mark.parametrize("has_code", [True, False])
@pytest.mark.parametrize("name", ["builder", "function"])
def test_a_decimal_keeps_every_digit(folder, name, has_code):
    (folder / "billing.py").write_text(APP)
    steer = app if has_code else lambda *words: sagafold("--db", "sqlite:///store.db", *words)
    app("dispatch", name, bill("12345678901234567.89"), "--idempotency-key", "k")
    assert paid() == Decimal("12345678901234567.89")
    steer("rewind", "key:k", "start", "--patch", bill("0.1000000000000000055"))
    assert paid() == Decimal("0.1000000000000000055")
    steer("signal", "key:k", "more", bill("1e-400"))
    assert paid() == Decimal("1e-400")


def test_without_a_model_a_fraction_is_a_float_unless_that_would_change_it(open_engine, sqlite_url):
    engine = open_engine(sqlite_url)
    run = engine.dispatch(Workflow("w").wait_for_signal("go", result_key="sent"))
    sagafold("--db", sqlite_url, "signal", run, "go", "[0.1, 9.90, 6.02e23, 99999999999999.99]")
    engine.run_until_idle()
    sent = engine.workflow_status(run).state["sent"]
    assert sent == [0.1, 9.9, 6.02e23, Decimal("99999999999999.99")]

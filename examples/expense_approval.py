"""An expense claim that a manager approves. After two days of silence it goes to a director.

A claim that is rejected, or that the director ignores too, fails, which frees its budget.

    python examples/expense_approval.py
"""

from datetime import datetime, timedelta

from pydantic import BaseModel

from sagafold import Engine, Workflow, context
from sagafold.testing import ManualClock


class Decision(BaseModel):
    approved: bool
    by: str
    reason: str | None
    at: datetime


class Claim(BaseModel):
    what: str
    cents: int
    decision: Decision | None = None


class Books:
    """Stands in for accounting and the director's inbox. A repeated key changes nothing."""

    def __init__(self) -> None:
        self.reset()

    def reset(self) -> None:
        self.reserved: dict[str | None, int] = {}
        self.paid: dict[str | None, int] = {}
        self.escalated: dict[str | None, str] = {}

    def view(self) -> dict[str, object]:
        return {
            "reserved": sorted(self.reserved.values()),
            "paid": sorted(self.paid.values()),
            "escalated": sorted(self.escalated.values()),
        }


books = Books()


def reserve_budget(claim: Claim) -> None:
    books.reserved[context().idempotency_key] = claim.cents


def free_budget(claim: Claim) -> None:
    books.reserved.pop(context().step_idempotency_key, None)


def escalate(claim: Claim) -> None:
    books.escalated[context().idempotency_key] = claim.what


def withdraw_escalation(claim: Claim) -> None:
    books.escalated.pop(context().step_idempotency_key, None)


def pay(claim: Claim) -> None:
    books.paid[context().idempotency_key] = claim.cents


def recall_payment(claim: Claim) -> None:
    books.paid.pop(context().step_idempotency_key, None)


def is_undecided(claim: Claim) -> bool:
    return claim.decision is None


expense = (
    Workflow("expense", state=Claim)
    .then(reserve_budget)
    .compensate_with(free_budget, if_uncertain=True)
    .wait_for_approval(
        "manager", result_key="decision", timeout=timedelta(days=2), on_timeout="escalate"
    )
    .then(escalate, when=is_undecided)
    .compensate_with(withdraw_escalation, if_uncertain=True)
    .wait_for_approval(
        "director", result_key="decision", timeout=timedelta(days=5), when=is_undecided
    )
    .then(pay)
    .compensate_with(recall_payment, if_uncertain=True)
    .compensate_on_failure()
)


def main() -> None:
    clock = ManualClock()
    with Engine("memory://", workflows=[expense], clock=clock) as engine:
        prices = {"taxi": 4_200, "hotel": 31_000, "yacht": 9_000_000}
        ids = {
            what: engine.dispatch(expense, Claim(what=what, cents=cents))
            for what, cents in prices.items()
        }
        engine.run_until_idle()

        engine.approve(ids["taxi"], "manager", actor="team-lead")
        engine.reject(ids["yacht"], "manager", actor="team-lead", reason="not a business expense")
        clock.advance(days=2)
        engine.run_until_idle()
        print("hotel: now waits for", engine.workflow_status(ids["hotel"]).waiting_for)

        engine.approve(ids["hotel"], "director", actor="finance-director")
        engine.run_until_idle()
        for what, workflow_id in ids.items():
            status = engine.workflow_status(workflow_id)
            result = status.error_message or f"approved by {status.state['decision']['by']}"
            print(f"{what}: {status.status}, {result}")
        print(books.view())


if __name__ == "__main__":
    main()

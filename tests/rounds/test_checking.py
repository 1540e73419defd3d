"""`check_saga` on workflows that restart."""

from contextlib import suppress

import pytest

from sagafold import Restart, StepFailed, Workflow, context, restart, sleep, step, workflow
from sagafold.testing import SagaViolation, check_saga


class Bank:
    def __init__(self):
        self.charges, self.bad_month = {}, None

    def charge(self, month):
        self.charges[context().idempotency_key] = month

    def refund(self, month):
        if month != self.bad_month:
            self.charges.pop(context().step_idempotency_key, None)

    def check(self, saga, **options):
        def observe():
            return sorted(self.charges.values())

        options |= {"reset": self.charges.clear, "observe": observe, "scenarios": 40}
        return check_saga(saga, {"month": 1}, **options)


def built(bank, last=None):
    def renew(state):
        return None if state["month"] == last else Restart({"month": state["month"] + 1})

    return (
        Workflow("monthly")
        .then(lambda state: bank.charge(state["month"]), name="charge")
        .compensate_with(lambda state: bank.refund(state["month"]), if_uncertain=True)
        .then(renew, pure=True)
        .compensate_on_failure()
    )


def written(bank):
    """It goes on after a failure, so its rounds can go different ways."""

    @step
    def charge(month: int) -> None:
        bank.charge(month)

    charge.undo(lambda result, month: bank.refund(month), if_uncertain=True)

    @workflow
    async def monthly(month: int) -> None:
        with suppress(StepFailed):
            await charge(month)
        await sleep(60)
        await restart(month=month + 1)

    return monthly


def as_a_child(bank):
    return Workflow("parent").run_workflow(built(bank, last=2)).compensate_on_failure()


@pytest.mark.parametrize("kind", [built, written, as_a_child])
def test_what_an_earlier_round_did_may_stay(kind):
    bank = Bank()
    assert not bank.check(kind(bank)).never_ran


@pytest.mark.parametrize("kind", [built, written, as_a_child])
def test_a_refund_that_fails_in_a_later_round_is_found(kind):
    bank = Bank()
    bank.bad_month = 2
    with pytest.raises(SagaViolation, match=r"charge#2"):
        bank.check(kind(bank))


def diverted(bank):
    """It goes on after a failure too."""
    return (
        Workflow("monthly")
        .then(lambda state: bank.charge(state["month"]), name="charge", on_error="pause")
        .compensate_with(lambda state: bank.refund(state["month"]), if_uncertain=True)
        .delay(seconds=60, name="pause")
        .then(lambda state: Restart({"month": state["month"] + 1}), name="renew", pure=True)
    )


@pytest.mark.parametrize(("kind", "wait"), [(written, "wait sleep"), (diverted, "wait pause")])
def test_a_failure_is_not_compared_with_one_in_another_round(kind, wait):
    bank = Bank()
    # After the rewind, the second charge is that of the first round.
    faults = [("rewind", wait, "start"), ("fail", "charge#2")]
    assert not bank.check(kind(bank), replay=faults).never_ran


def test_it_follows_as_many_rounds_as_it_is_told():
    bank = Bank()
    bank.bad_month = 3
    bank.check(written(bank), rounds=2)
    with pytest.raises(SagaViolation):
        bank.check(written(bank), rounds=3)

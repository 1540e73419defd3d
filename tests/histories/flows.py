"""The code of the stored runs. It may be added to, but what is here must keep its names."""

import os
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID
from zoneinfo import ZoneInfo

from sagafold import PermanentError, Step, Workflow, context

RECORDED_AT = datetime(2027, 1, 1, tzinfo=UTC)
EVERY_TYPE = {
    "json": [None, True, 1.5, {"$": ["decimal", "not a tag"]}, "nul\0"],
    "big": 2**80,
    "infinite": float("inf"),
    "surrogate": "\ud800",
    "amount": Decimal("19.90"),
    "day": date(2027, 1, 1),
    "moment": datetime(2026, 10, 25, 2, 30, tzinfo=ZoneInfo("Europe/Berlin"), fold=1),
    "id": UUID(int=7),
}


def workflows(calls, *, fixed):
    """Before they are `fixed`, some handlers fail, and one kills its process."""

    def reserve(state):
        calls.append(("reserve", context().idempotency_key))
        return {"reservation": context().idempotency_key}

    def release(state):
        if state.get("fault") == "undo" and not fixed:
            raise PermanentError("the warehouse is closed")
        calls.append(("release", state["reservation"]))

    def charge(state):
        calls.append(("charge", context().idempotency_key))
        if state.get("fault") == "crash" and not fixed:
            context().progress("half way")
            os._exit(0)
        if state.get("fault") == "charge" and not fixed:
            raise ConnectionError("no reply")
        return {"charge": context().idempotency_key, "resumed": context().checkpoint}

    def refund(state):
        calls.append(("refund", state["charge"]))

    def pack(state, item):
        return item * 2

    def count(state):
        return {"passes": state.get("passes", 0) + 1}

    shipping = Workflow("shipping").then(reserve).compensate_with(release).wait_for_signal("go")
    order = (
        Workflow("order", version=1)
        .then(reserve)
        .compensate_with(release)
        .then(charge, max_attempts=1)
        .compensate_with(refund)
        .wait_for_signal("go")
    )
    everything = (
        Workflow("everything")
        .parallel([count, Step(charge, compensate_with=refund)])
        .for_each("items", pack, "packed")
        .repeat_until(count, lambda state: state["passes"] == 3, max_passes=5)
        .run_workflow(shipping)
        .delay(days=1)
        .wait_for_approval()
    )
    return [order, everything]

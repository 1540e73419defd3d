"""The application that these tests give to --app. They copy it into their own folder."""

import os
import sys
from decimal import Decimal
from pathlib import Path

from pydantic import BaseModel

from sagafold import Engine, PermanentError, Workflow


def note(what):
    with Path("world").open("a") as world:
        print(what, file=world)


def reserve(state):
    note("reserve")
    return {"reservation": 1}


def release(state):
    if Path("release-is-down").exists():
        raise PermanentError("release is down")
    note("release")


def charge(state):
    if "decline" in state:
        raise PermanentError(state["decline"])
    note("charge")
    return {"total": Decimal("9.90")}


def wait_for_a_line(state):
    print("in the handler", flush=True)
    sys.stdin.readline()
    note("waited")


class Invoice(BaseModel):
    amount: Decimal


WORKFLOWS = [
    Workflow("order").then(reserve).compensate_with(release).then(charge).compensate_on_failure(),
    Workflow("gated").wait_for_signal("paid", result_key="payment").then(charge),
    Workflow("expense").wait_for_approval().then(charge),
    Workflow("slow").then(wait_for_a_line).then(charge),
    Workflow("invoice", state=Invoice).then(lambda state: None),
]
engine = Engine(os.environ["SHOP_DB"], WORKFLOWS, build="v1")
awaitable = engine.aio

"""Handlers that a test in another process can watch, hold and release."""

import logging
import os
import time
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from sagafold import Engine, Workflow, context
from tests.support.processes import eventually
from tests.support.runs import events_of


class Call(NamedTuple):
    name: str
    key: str
    attempt: int
    pid: int


@dataclass(frozen=True)
class Notes:
    folder: str

    @property
    def state(self):
        return {"notes": self.folder}

    def write(self, name):
        """In a handler: note the call, then wait while the test holds it."""
        with open(Path(self.folder, "calls"), "a") as calls:
            print(name, context().idempotency_key, context().attempt, os.getpid(), file=calls)
        eventually(lambda: not Path(self.folder, f"hold-{name}").exists(), patience=110)

    def hold(self, name):
        Path(self.folder, f"hold-{name}").touch()

    def release(self, name):
        Path(self.folder, f"hold-{name}").unlink()

    def calls(self, name=None):
        path = Path(self.folder, "calls")
        rows = map(str.split, path.read_text().splitlines() if path.exists() else ())
        return [Call(n, key, int(a), int(pid)) for n, key, a, pid in rows if name in (None, n)]

    def names(self):
        return [call.name for call in self.calls()]

    def await_calls(self, name, count=1):
        eventually(lambda: len(self.calls(name)) >= count)
        return self.calls(name)


def step(state):
    Notes(state["notes"]).write(context().step)
    return {context().step: os.getpid()}


def undo(state):
    Notes(state["notes"]).write(f"undo-{context().step}")


ABC = Workflow("abc")
for _name in "abc":
    ABC = ABC.then(step, name=_name, max_attempts=1).compensate_with(undo, max_attempts=1)


def work(url, workflows=None, *, log=None, **options):
    """A worker process. `workflows` is a function, since definitions are not sent to it."""
    if log:
        logging.basicConfig(filename=log)
    engine = Engine(url, workflows() if workflows else [ABC], **{"lease_seconds": 0.5, **options})
    engine.start()
    while True:
        time.sleep(1)


def assert_undisturbed(engine, workflow_id):
    """It completed with no attempt failed, interrupted or late."""
    engine.result(workflow_id, timeout=60)
    plain = {"workflow_started", "step_started", "step_completed", "workflow_completed"}
    assert set(events_of(engine, workflow_id)) == plain

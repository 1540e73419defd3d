"""Runs with exclusive keys, under kills and commands, checked against a plain model of a line."""

import fcntl
import random
import threading
import time
from collections import Counter, defaultdict
from contextlib import suppress
from pathlib import Path
from uuid import UUID

from sagafold import CommandRefused, Engine, NewRun, PermanentError, Restart, Workflow
from tests.support.processes import Processes, eventually

LEASE_SECONDS = 2.0


def touch(state):
    """The operating system's lock shows an overlap, and is freed if its holder is killed."""
    with Path(state["folder"], state["key"]).open("a") as file:
        try:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            Path(state["folder"], "overlaps").touch()
        time.sleep(0.002)


def finish(state):
    if state["ending"] == "fail":
        raise PermanentError("declined")
    return Restart(state | {"ending": "complete"}) if state["ending"] == "restart" else None


errand = Workflow("errand").then(touch).compensate_with(touch)
order = (
    Workflow("order")
    .then(touch)
    .compensate_with(touch)
    .run_workflow(errand)
    .delay(0.01)
    .then(finish)
    .compensate_on_failure()
)


def work(url):
    Engine(url, [order], lease_seconds=LEASE_SECONDS, concurrency=8).start()
    threading.Event().wait()


def play(url, folder, *, runs, keys, kills, seed=1):
    """Returns the faults, and how often each event happened."""
    chance = random.Random(seed)
    endings = ["complete"] * 3 + ["fail", "restart"]
    states = [
        {
            "folder": str(folder),
            "key": f"c{chance.randrange(keys)}",
            "ending": chance.choice(endings),
        }
        for _ in range(runs)
    ]
    with Engine(url) as engine, Processes() as processes:
        workers, ids = [processes.start(work, url) for _ in range(4)], []
        eventually(lambda: len(engine.workers()) == 4)
        for start in range(0, runs, 10):
            batch = states[start : start + 10]
            ids += engine.dispatch_many(NewRun(order, s, exclusive=s["key"]) for s in batch)
            with suppress(CommandRefused):
                engine.cancel_workflow(chance.choice(ids), force=True)
            with suppress(CommandRefused):
                engine.rewind_workflow(chance.choice(ids), "start", compensate=True)
            if start * kills // runs != (start + 10) * kills // runs:
                busy = [worker.pid for worker in engine.workers() if worker.runs]
                victim = next((w for w in workers if w.pid in busy), workers[0])
                victim.kill()
                workers[workers.index(victim)] = processes.start(work, url)
        key_of = {run: state["key"] for run, state in zip(ids, states, strict=True)}
        model = Lines(key_of)
        eventually(lambda: model.read(engine) and not any(model.lines.values()), 60 + runs / 2)
        faults = model.faults + [str(problem) for problem in engine.verify().problems]
    return faults + ["handlers overlapped"] * Path(folder, "overlaps").exists(), model.counts


class Lines:
    """Follows the log. Only the run at the front of a line, or its child, may start a handler."""

    def __init__(self, key_of):
        self.lines, self.faults, self.counts = defaultdict(list), [], Counter()
        self._key_of, self._parent_of, self._ending, self._position = key_of, {}, set(), 0

    def read(self, engine):
        for entry in engine.subscribe(self._position, follow=False):
            self._position = entry.position
            self.counts[entry.event.NAME] += 1
            self._follow(entry.workflow_id, entry.event.NAME, entry.event)
        return True

    def _follow(self, run, event, record):
        if event == "workflow_started" and record.parent:
            self._parent_of[run] = UUID(record.parent)
        owner = self._parent_of.get(run, run)
        line = self.lines[self._key_of[owner]]
        if event in ("step_started", "compensation_started") and line[:1] not in ([owner], [run]):
            self.faults.append(f"{event} in {run}, while the line was {line[:3]}")
        if event == "exclusive_key_wanted":
            line.append(run)
        if run != owner:
            if event == "unwinding_finished" and run in line:
                line.remove(run)
            return
        if event in ("workflow_cancelled", "workflow_failed"):
            self._ending.add(run)
        elif event == "workflow_rewound":
            self._ending.discard(run)
        if event in ("workflow_completed", "workflow_restarted") or (
            event == "unwinding_finished" and run in self._ending
        ):
            line.remove(run)
        joins = ("workflow_started", "workflow_restarted", "workflow_rewound", "workflow_cancelled")
        if event in joins and run not in line:
            line.append(run)

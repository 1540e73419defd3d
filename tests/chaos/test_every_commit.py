"""A real process is killed just before, and just after, each commit that a saga makes.

A quick run takes every other commit on each side, and SQLite takes those that PostgreSQL leaves.
"""

import itertools
import signal
from collections import Counter

import pytest

from sagafold import Engine
from tests.chaos.checks import Told, find, violations
from tests.chaos.saga import trip, trip_input
from tests.chaos.world import World
from tests.support.processes import Processes, die, eventually
from tests.support.sizes import sized

STRIDE = sized(2, 1)


def work_until_commit(url, queue, fatal, side):
    engine = Engine(url, [trip()], queues=[queue], concurrency=1, lease_seconds=0.5)
    commits, write = itertools.count(1), engine.parts.store.write

    def write_or_die(units):
        is_fatal = next(commits) == fatal
        if is_fatal and side == "before":
            die()
        write(units)
        if is_fatal:
            die()

    engine.parts.store.write = write_or_die
    engine.start()
    eventually(lambda: is_settled(engine, queue))
    engine.close()


def is_settled(engine, queue=None):
    rows = engine.parts.store.query("SELECT queue FROM {runs} WHERE phase != 'settled'")
    return not [row for row in rows if queue in (None, row[0])]


@pytest.mark.parametrize("declined", [False, True], ids=["completing", "unwinding"])
def test_a_kill_at_every_commit_recovers_to_the_same_outcome(durable_url, declined):
    ids, unharmed = [], []
    with (
        World() as world,
        Processes() as processes,
        Engine(durable_url, [trip()], concurrency=1, lease_seconds=1) as engine,
    ):
        for turn, side in enumerate(("before", "after"), durable_url.startswith("sqlite")):
            for fatal in itertools.count(1 + turn % STRIDE, STRIDE):
                # A queue each, so that a victim works on its own saga alone.
                state, queue = trip_input(world, len(ids), declined=declined), f"{side}-{fatal}"
                ids.append(engine.dispatch("trip", state, queue=queue))
                engine.signal(ids[-1], "confirmed")
                code = processes.run(work_until_commit, durable_url, queue, fatal, side)
                if code != -signal.SIGKILL:
                    assert code == 0
                    assert fatal > (20 if declined else 10)
                    unharmed.append(len(ids) - 1)
                    break
        engine.start()
        eventually(lambda: is_settled(engine))

        found = {saga: find(engine, workflow_id) for saga, workflow_id in enumerate(ids)}
        changes = world.changes()
        assert violations({saga: Told(declined) for saga in found}, found, changes) == []

        def outcome(saga):
            effects = [(e.step, e.part or 0, e.fate) for e in engine.effects(ids[saga])]
            calls = [(change.action, change.slot) for change in changes if change.saga == saga]
            # A charge that was cut off may have landed, so it is undone though its rerun declined.
            just_in_case = [("charge", 0, "undone"), ("undo", "charge")] if declined else []
            return Counter(effects + calls) - Counter(just_in_case)

        assert [saga for saga in found if outcome(saga) != outcome(unharmed[0])] == []
        # In a full run, each step and undo was cut off once.
        assert world.repeats >= (16 if declined else 9) // STRIDE**2

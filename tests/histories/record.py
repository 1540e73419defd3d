"""Writes the stored runs of today's format: `python -m tests.histories.record FOLDER`.

Run it once for each new format. The folders of released formats are never written again.
"""

import lzma
import multiprocessing
import re
import sqlite3
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import psycopg

from sagafold import Engine, workflow_id_for
from sagafold.testing import ManualClock
from tests.histories.flows import EVERY_TYPE, RECORDED_AT, workflows
from tests.support import postgres


def fill(url, export):
    clock = ManualClock(RECORDED_AT)
    engine = Engine(url, workflows([], fixed=False), clock=clock, build="first")

    def start(key, name="order", **state):
        workflow_id = engine.dispatch(name, state, idempotency_key=key)
        engine.run_until_idle()
        return workflow_id

    engine.signal(start("pruned"), "go")
    engine.run_until_idle()
    clock.advance(days=1)
    engine.prune(older_than=60)
    engine.signal(start("completed", **EVERY_TYPE), "go")
    engine.rewind_workflow(start("rewound"), "reserve", compensate=False, patch={"note": "again"})
    engine.cancel_workflow(start("blocked", fault="undo"), actor="on-call", reason="a duplicate")
    engine.pause_workflow(start("paused"))
    start("failed", fault="charge")
    # Long enough to have a snapshot.
    start("long", "everything", items=list(range(500)))
    engine.export_workflow(start("parent", "everything", items=[1, 2], **EVERY_TYPE), export)
    engine.hold("unrelated", reason="a bad deploy")
    engine.dispatch("order", {}, idempotency_key="queued", delay=3600)
    assert start("crashed", fault="crash") != workflow_id_for("crashed"), "it should have died"


def fill_and_die(url, export):
    process = multiprocessing.get_context("spawn").Process(target=fill, args=(url, export))
    process.start()
    process.join()
    assert process.exitcode == 0


def main(folder):
    folder.mkdir()
    forget_this_machine = "DELETE FROM sagafold_workers"
    with postgres.Server(postgres.find_binaries()) as server:
        fill_and_die(server.url, folder / "export.json")
        with psycopg.connect(server.url) as connection:
            connection.execute(forget_this_machine)
        dump = [server.binaries / "pg_dump", "--inserts", "--no-owner", "--no-acl", server.url]
        text = subprocess.check_output(dump, text=True)
    # Without its schema and settings, it loads wherever a test points it.
    text = re.sub(
        r"(?m)^(--|SET (?!check_function_bodies)|SELECT pg_catalog\.set_config|\\).*\n", "", text
    )
    (folder / "postgres.sql.xz").write_bytes(lzma.compress(text.replace("public.", "").encode()))

    file = folder / "store.sqlite"
    fill_and_die(f"sqlite:///{file}", folder / "export.json")
    with closing(sqlite3.connect(file, isolation_level=None)) as connection:
        connection.execute(forget_this_machine)
        connection.execute("VACUUM")
    (folder / "store.sqlite.xz").write_bytes(lzma.compress(file.read_bytes()))
    file.unlink()


if __name__ == "__main__":
    main(Path(sys.argv[1]))

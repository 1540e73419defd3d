"""Real processes for tests: quick to start, and never left behind."""

import multiprocessing
import os
import signal
import time
from contextlib import AbstractContextManager

PATIENCE = 60
# A fork of a clean process that has done the imports: no test's threads or connections in it.
FORKS = multiprocessing.get_context("forkserver")
FORKS.set_forkserver_preload(
    ["sagafold.infrastructure.postgres.store", "pytest", "tests.support.warmed_up"]
)


class Processes(AbstractContextManager):
    def __init__(self):
        self._started = []

    def start(self, target, *arguments, **options):
        process = FORKS.Process(target=target, args=arguments, kwargs=options)
        process.start()
        self._started.append(process)
        return process

    def run(self, target, *arguments, **options):
        """Returns its exit code."""
        return ended(self.start(target, *arguments, **options))

    def __exit__(self, *_):
        for process in self._started:
            process.kill()
            process.join()


def ended(process):
    process.join(PATIENCE)
    assert process.exitcode is not None, "the process did not end"
    return process.exitcode


def die():
    os.kill(os.getpid(), signal.SIGKILL)


def eventually(condition, patience=PATIENCE):
    """Wait for what another thread or process is to bring about, and return it."""
    give_up = time.monotonic() + patience
    while not (found := condition()):
        assert time.monotonic() < give_up, "it never happened"
        time.sleep(0.01)
    return found

"""Other workers are told at once, until there is a burst of news."""

from types import SimpleNamespace

import pytest

from sagafold import StoreUnavailable
from sagafold.infrastructure.postgres import notifier
from sagafold.infrastructure.postgres.notifier import BURST, Notifier


class Bench:
    """A notifier with a virtual clock, whose thread runs only within `work`."""

    def __init__(self, monkeypatch):
        self.now, self.sent, self.threads, self.while_sending = 1000.0, [], [], lambda: None
        clock = SimpleNamespace(monotonic=lambda: self.now, sleep=self.sleep)
        monkeypatch.setattr(notifier, "time", clock)
        monkeypatch.setattr(notifier, "spawn", lambda run, _: self.threads.append(run) or True)
        self.notify = Notifier(self, "channel", "payload").notify

    def sleep(self, seconds):
        self.now += seconds

    def execute(self, statement, parameters):
        self.sent.append(self.now)
        self.while_sending()

    def work(self, notifications=1):
        for _ in range(notifications):
            self.notify()
            while self.threads:
                self.threads.pop()()


@pytest.fixture
def bench(monkeypatch):
    return Bench(monkeypatch)


def test_only_what_follows_a_burst_is_spaced_and_a_quiet_time_earns_one_more_burst(bench):
    for _ in range(2):
        began, bench.sent = bench.now, []
        bench.work(BURST + 11)
        waits = [at - began for at in bench.sent]
        assert waits == pytest.approx([0] * BURST + [0.02 * n for n in range(11)], abs=1e-6)
        bench.sleep(60)


def test_all_that_is_asked_for_during_a_send_shares_one_more(bench):
    def ask_again():
        for _ in range(5 if len(bench.sent) == 1 else 0):
            bench.notify()
        assert not bench.threads

    bench.while_sending = ask_again
    bench.work()
    assert len(bench.sent) == 2


def test_a_send_that_fails_does_not_stop_later_ones(bench):
    def fail():
        raise StoreUnavailable("gone")

    bench.while_sending = fail
    bench.work(2)
    assert len(bench.sent) == 2

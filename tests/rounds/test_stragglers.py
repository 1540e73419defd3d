"""An attempt that timed out, and returns once its round has ended."""

from datetime import timedelta

import pytest

from sagafold import NO_EFFECT, Restart, Workflow, context
from sagafold.domain.effects.stragglers import MOST_STRAGGLERS


def charge(state):
    return {"charge": context().idempotency_key}


def find(state):
    return NO_EFFECT


def renew(state):
    return Restart({})


def monthly(**options):
    flow = Workflow("w").wait_for_signal("tick").then(charge, timeout=5, backoff=0, **options)
    return flow.then(renew)


def outlive_a_round(bench, *handlers):
    """Returns the job of the attempt that timed out."""
    bench.engine.signal(bench.id, "tick")
    assert bench.running[-1] == "charge"
    slow = bench.runner.jobs.pop()
    bench.advance(6)
    bench.finish(*handlers)
    return slow


def land(bench, job):
    bench.runner.jobs.append(job)
    bench.finish("charge")


@pytest.mark.parametrize("pruned", [False, True])
def test_one_that_was_found_absent_is_listed_when_it_lands(by_hand, pruned):
    bench = by_hand(monthly(max_attempts=1, lookup=find, on_error="renew"))
    engine, slow = bench.engine, outlive_a_round(bench, "charge/lookup", "renew")
    assert (bench.status.round, bench.status.unresolved) == (2, [])
    if pruned:
        assert engine.prune(timedelta(0)).rounds == {bench.id: 1}
    land(bench, slow)
    (effect,) = bench.status.unresolved
    assert (effect.step, effect.outcome) == ("charge", "happened")
    assert effect.result == {"charge": effect.key}
    assert [each.key for each in engine.list_effects()] == [effect.key]
    assert engine.workflow_timeline(bench.id)[-1].event == "late_result_recorded"
    assert engine.verify().ok
    engine.resolve(bench.id, effect.key, outcome="reversed")
    assert not bench.status.needs_attention


def test_one_whose_retry_gave_the_same_result_is_no_news(by_hand):
    bench = by_hand(monthly())
    slow = outlive_a_round(bench, "charge", "renew")
    version = bench.status.version
    land(bench, slow)
    assert (bench.status.round, bench.status.version) == (2, version)


def test_none_is_forgotten_however_many_were_given_up_on_since(by_hand):
    bench = by_hand(monthly(max_attempts=1, lookup=find, on_error="renew"))
    first, frozen = outlive_a_round(bench, "charge/lookup", "renew"), bench.crash()
    for _ in range(MOST_STRAGGLERS + 1):
        outlive_a_round(bench, "charge/lookup", "renew")
        bench.crash()  # Or the worker would stop at its limit of threads.
    bench.engine.prune(timedelta(0))
    frozen.jobs.append(first)
    frozen.finish(first)
    (effect,) = bench.status.unresolved
    assert (effect.step, effect.key, effect.result) == ("charge", first.key, {"charge": first.key})
    assert bench.engine.verify().ok


def test_a_run_that_always_times_out_remembers_only_the_latest(by_hand):
    bench = by_hand(monthly())
    for _ in range(MOST_STRAGGLERS + 2):
        land(bench, outlive_a_round(bench, "charge", "renew"))
    assert len(bench.engine.parts.load(bench.id).run.ledger.stragglers.latest) == MOST_STRAGGLERS

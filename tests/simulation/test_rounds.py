"""For any range of seeds: `python -m tests.simulation --rounds 0 100000`."""

from collections import Counter

from tests.simulation.rounds import ContendedRoundsStage, RoundsStage
from tests.simulation.schedule import stages
from tests.support.sizes import sized


def play(seeds, kind):
    failures, seen = {}, Counter()
    for seed, stage in stages(seeds, kind):
        try:
            log = stage.play(seed)
        except Exception as error:
            failures[seed] = error
            continue
        seen.update({(event.NAME, stage.root.is_function) for event in log})
        seen["pruned rounds"] += bool(stage.pruned.rounds)
    assert failures == {}
    return seen


def test_restarts_forget_no_effect_and_repeat_none():
    seen = play(range(0, sized(600, 1000), 10), RoundsStage)
    assert min(seen["workflow_restarted", is_function] for is_function in (False, True)) >= 5
    assert min(seen["step_diverted", False], seen["pruned rounds"]) >= 3


def test_restarts_never_deadlock_on_limits_or_exclusive_keys():
    seen = play(range(0, sized(60, 150), 10), ContendedRoundsStage)
    assert min(seen["workflow_restarted", is_function] for is_function in (False, True)) >= 1

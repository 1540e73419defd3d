from random import Random

import pytest

from tests.fuzz.mutations import mutate
from tests.fuzz.targets import SAMPLES

each_target = pytest.mark.parametrize("target", SAMPLES, ids=lambda target: target.__name__)


@each_target
def test_a_target_accepts_its_samples(target):
    samples = SAMPLES[target]()
    assert samples and all(map(target, samples))


@each_target
def test_damaged_samples_are_refused_or_read_and_nothing_else(target):
    random, samples, refused = Random(0), SAMPLES[target](), 0
    for _ in range(60):
        refused += not target(mutate(random.choice(samples), random))
    assert refused

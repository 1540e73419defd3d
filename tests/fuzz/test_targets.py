from random import Random

import pytest

from sagafold import Workflow
from sagafold.testing import Simulation
from tests.fuzz.mutations import mutate
from tests.fuzz.targets import SAMPLES, lines_of, resealed_export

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


@pytest.mark.parametrize("result", ['"1 2"', '"{"'])
def test_an_export_whose_items_result_is_damaged_is_refused(result):
    with Simulation() as sim:
        workflow = Workflow("w").for_each("items", lambda state, item: item)
        run = sim.dispatch(workflow, {"items": [7]})
        sim.settle()
        sound = lines_of(sim.engine.export_workflow(run))
    assert resealed_export(sound)
    assert not resealed_export(sound.replace(b'"result":"7"', f'"result":{result}'.encode()))

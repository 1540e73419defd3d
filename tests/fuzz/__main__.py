"""Fuzz one target with atheris: `python -m tests.fuzz value -max_total_time=60`.

Further arguments go to libFuzzer, which writes an input that fails to `crash-<hash>`.
"""

import sys
from pathlib import Path
from random import Random

import atheris

from tests.fuzz.mutations import mutate

with atheris.instrument_imports(include=["sagafold"]):
    from tests.fuzz.targets import SAMPLES


def mutate_either_way(data, most, seed):
    return mutate(data, Random(seed))[:most] if seed % 3 else atheris.Mutate(data, most)


targets = {target.__name__: target for target in SAMPLES}
if len(sys.argv) < 2 or sys.argv[1] not in targets:
    sys.exit(f"name a target: {', '.join(targets)}")
target = targets[sys.argv[1]]
# It outlives the process, so that the next search goes on from what this one found.
corpus = Path("build", "fuzz", target.__name__)
corpus.mkdir(parents=True, exist_ok=True)
for number, sample in enumerate(SAMPLES[target]()):
    (corpus / f"sample-{number}").write_bytes(sample)
atheris.Setup([sys.argv[0], str(corpus), *sys.argv[2:]], target, custom_mutator=mutate_either_way)
atheris.Fuzz()

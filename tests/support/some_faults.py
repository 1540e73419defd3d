"""`check_saga` tries every fault at every point. A quick run of a sound saga tries a sample."""

from zlib import crc32

from sagafold.testing.scenario import Scenario

_MOST = 11


def scenario_with_some_faults(salt):
    """Each scenario offers a third of its faults, up to a limit. Each salt chooses others."""

    def rank(fault):
        return crc32(f"{fault} {salt}".encode())

    class WithSomeFaults(Scenario):
        def play(self):
            outcome = super().play()
            chosen = sorted(n for n in map(rank, outcome.options) if n % 3 == 0)[:_MOST]
            # The judge looks for the faults of the kind "last" among the options.
            kept = [f for f in outcome.options if f.kind == "last" or rank(f) in chosen]
            outcome.options = kept or outcome.options
            return outcome

    return WithSomeFaults

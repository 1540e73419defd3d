"""Reading across workflows."""

from sagafold.api.core import EngineCore


class Listing(EngineCore):
    pass

"""Proving, exporting and retiring history."""

from sagafold.api.core import EngineCore


class Keeping(EngineCore):
    pass

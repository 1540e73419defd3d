"""The `sagafold` command."""

from sagafold.cli.entry import main, run

__all__ = ["main", "run"]

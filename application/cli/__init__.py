"""The `sagafold` command."""

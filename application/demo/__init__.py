"""The demonstration that `sagafold demo` runs."""

"""The read-only web page of `sagafold ui`."""

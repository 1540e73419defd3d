"""The rules of a workflow. Pure: no I/O, no clock, no randomness."""

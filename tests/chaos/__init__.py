"""Sagas on real processes under random faults. `python -m tests.chaos --help` runs it at length."""

"""Stores, the stored format and clocks."""

"""Proving, exporting and retiring history."""

"""Commands that read many workflows."""

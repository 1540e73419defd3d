"""Commands that draw workflows."""

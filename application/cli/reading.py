"""Commands that read one workflow."""

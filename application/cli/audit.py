"""Commands for audit and retention."""

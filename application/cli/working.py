"""Commands that start workflows and work on them."""
